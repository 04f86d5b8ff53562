// The operations that fill, join and gather.
#include <fmt/format.h>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

[[noreturn]] void refuse_index(std::int64_t index, std::int64_t size) {
  throw Failure(fmt::format("index {} is out of range for a dimension of size {}", index, size));
}

void append_elements(const Tensor& tensor, Cursor& output) {
  Cursor input(tensor);
  for (std::int64_t left = tensor.element_count(); left > 0; --left) {
    output.write(input.read());
  }
}

Tensor full(const Step& step) {
  Tensor result = step.new_result(step.declared_shape());
  const Number value = number_of(step.operands[0]);
  Cursor output(result);
  for (std::int64_t left = result.element_count(); left > 0; --left) {
    output.write(value);
  }
  return result;
}

Tensor arange(const Step& step) {
  const std::int64_t count = std::get<std::int64_t>(step.operands[0]);
  Tensor result = step.new_result(Shape{count});
  Cursor output(result);
  for (std::int64_t value = 0; value < count; ++value) {
    output.write(value);
  }
  return result;
}

Tensor concat(const Step& step) {
  const std::size_t dim = step.dim();
  Shape shape = shape_of(step.tensor(0));
  for (const Datum& part : step.operands.subspan(1)) {
    if (__builtin_add_overflow(shape[dim], std::get<Tensor>(part).shape()[dim], &shape[dim])) {
      throw ir::SizeError("a size overflows 64 bits");
    }
  }
  Tensor result = step.new_result(shape);
  std::int64_t start = 0;
  for (const Datum& operand : step.operands) {
    const auto& part = std::get<Tensor>(operand);
    copy_elements(part, narrowed(result, dim, start, part.shape()[dim]));
    start += part.shape()[dim];
  }
  return result;
}

Tensor index_select(const Step& step) {
  const Tensor& table = step.tensor(0);
  const Tensor ids = step.tensor(1).rank() == 0 ? unsqueezed(step.tensor(1), 0) : step.tensor(1);
  const std::size_t dim = step.dim();
  Shape shape = shape_of(table);
  shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim)), ids.shape().begin(),
               ids.shape().end());
  Tensor result = step.new_result(shape);
  if (result.element_count() == 0) {
    return result;
  }
  Shape flat_shape = shape_of(table);
  flat_shape[dim] = ids.element_count();
  const Tensor flat(result.dtype(), result.data(), flat_shape);
  Cursor cursor(ids);
  for (std::int64_t position = 0; position < flat_shape[dim]; ++position) {
    const auto id = std::get<std::int64_t>(cursor.read());
    if (id < 0 || id >= table.shape()[dim]) {
      refuse_index(id, table.shape()[dim]);
    }
    copy_elements(selected(table, dim, id), selected(flat, dim, position));
  }
  return result;
}

Tensor index(const Step& step) {
  const Tensor& table = step.tensor(0);
  const std::span<const Datum> operands = step.operands.subspan(1);
  Shape index_shape;
  for (const Datum& operand : operands) {
    index_shape = broadcast(index_shape, std::get<Tensor>(operand).shape());
  }
  Shape shape = index_shape;
  shape.insert(shape.end(), table.shape().begin() + std::ssize(operands), table.shape().end());
  Tensor result = step.new_result(shape);
  if (result.element_count() == 0) {
    return result;
  }
  std::vector<Tensor> indices;
  for (const Datum& operand : operands) {
    indices.push_back(expanded(std::get<Tensor>(operand), index_shape));
  }
  std::vector<Cursor> cursors(indices.begin(), indices.end());
  Cursor output(result);
  for (std::int64_t left = count_of(index_shape); left > 0; --left) {
    Tensor part = table;
    for (Cursor& cursor : cursors) {
      const auto id = std::get<std::int64_t>(cursor.read());
      const std::int64_t size = part.shape()[0];
      if (id < -size || id >= size) {
        refuse_index(id, size);
      }
      part = selected(part, 0, id < 0 ? id + size : id);
    }
    append_elements(part, output);
  }
  return result;
}

}  // namespace

Tensor perform_creation(const Step& step) {
  switch (step.operation.opcode) {
    case ir::Opcode::full:
      return full(step);
    case ir::Opcode::arange:
      return arange(step);
    case ir::Opcode::concat:
      return concat(step);
    case ir::Opcode::index_select:
      return index_select(step);
    case ir::Opcode::index:
      return index(step);
    default:
      throw std::logic_error("the operation makes no tensor");
  }
}

}  // namespace hostjit::interp
