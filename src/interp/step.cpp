#include "interp/step.hpp"

#include <array>

#include "ir/quantized.hpp"

namespace hostjit::interp {
namespace {

Datum perform_query(const Step& step) {
  const Tensor& tensor = step.tensor(0);
  switch (step.operation.opcode) {
    case ir::Opcode::size:
      return tensor.shape()[step.dim()];
    case ir::Opcode::viewable:
      return is_viewable(step);
    case ir::Opcode::item:
      if (tensor.element_count() != 1) {
        throw std::logic_error("no requirement refused the item of several elements, or of none");
      }
      return datum_of(read_element(tensor.dtype(), tensor.data()));
    default:
      return datum_of(
          read_element(tensor.dtype(), element_address(tensor, step.operands.subspan(1))));
  }
}

}  // namespace

std::int64_t Step::size(std::string_view attribute, std::int64_t fallback) const {
  return surroundings.value_of(operation.get<ir::Size>(attribute, fallback));
}

Tensor Step::new_result(Extents shape) const {
  return surroundings.new_tensor(operation, operation.made_type().dtype, shape);
}

Shape Step::declared_shape() const {
  Shape shape;
  for (const ir::Size size : operation.made_type().shape) {
    shape.push_back(surroundings.value_of(size));
  }
  return shape;
}

Number number_of(const Datum& scalar) {
  if (const auto* integer = std::get_if<std::int64_t>(&scalar)) {
    return *integer;
  }
  if (const auto* real = std::get_if<double>(&scalar)) {
    return *real;
  }
  return std::get<bool>(scalar);
}

Datum datum_of(Number number) {
  return std::visit([](auto value) { return Datum(value); }, number);
}

Number converted(Number number, DType dtype) {
  std::array<std::byte, sizeof(double)> element{};
  write_element(dtype, element.data(), number);
  return read_element(dtype, element.data());
}

Shape dims_from_front(std::span<const ir::Size> dims) {
  Shape order;
  for (const ir::Size dim : dims) {
    const std::int64_t value = dim.constant().value_or(0);
    order.push_back(value < 0 ? value + std::ssize(dims) : value);
  }
  return order;
}

void* element_address(const Tensor& tensor, std::span<const Datum> indices) {
  std::int64_t offset = 0;
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    const std::int64_t size = tensor.shape()[dim];
    const std::int64_t index = std::get<std::int64_t>(indices[dim]);
    if (index < -size || index >= size) {
      throw std::logic_error("no requirement refused an index outside its dimension");
    }
    offset += (index < 0 ? index + size : index) * tensor.strides()[dim];
  }
  return static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype());
}

Datum perform(const Step& step) {
  if (ir::is_quantized(step.operation)) {
    return perform_quantized(step);
  }
  switch (step.operation.category()) {
    case ir::Category::elementwise:
      return perform_elementwise(step);
    case ir::Category::reduction:
      return perform_reduction(step);
    case ir::Category::row:
      return perform_row(step);
    case ir::Category::matrix:
      return perform_matrix(step);
    case ir::Category::window:
      return perform_window(step);
    case ir::Category::creation:
      return perform_creation(step);
    case ir::Category::view:
      return perform_view(step);
    case ir::Category::query:
      return perform_query(step);
    default:
      throw std::logic_error("the operation has no value to compute");
  }
}

}  // namespace hostjit::interp
