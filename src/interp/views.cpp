// The view operations: from their attributes to concrete layouts.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

using Sizes = std::vector<ir::Size>;

Shape written_shape(const Step& step) {
  Shape shape;
  for (const ir::Size size : step.operation.get<Sizes>("shape")) {
    shape.push_back(step.surroundings.value_of(size));
  }
  return shape;
}

Shape new_shape(const Step& step) {
  Shape shape = written_shape(step);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const std::int64_t others = count_of(shape);
    if (others == 0) {
      throw Failure("the size -1 is ambiguous beside a size of 0");
    }
    *open = step.tensor(0).element_count() / others;
  }
  return shape;
}

Tensor reshape(const Step& step) {
  const Tensor& tensor = step.tensor(0);
  const Shape shape = new_shape(step);
  if (std::optional<Tensor> view = viewed(tensor, shape)) {
    return *view;
  }
  if (step.operation.opcode == ir::Opcode::view) {
    throw Failure(fmt::format("sizes [{}] with strides [{}] cannot be viewed as [{}]",
                              fmt::join(tensor.shape(), ", "), fmt::join(tensor.strides(), ", "),
                              fmt::join(shape, ", ")));
  }
  Tensor result = step.new_result(shape);
  copy_elements(tensor, Tensor(result.dtype(), result.data(), tensor.shape()));
  return result;
}

Tensor expand(const Step& step) {
  const Tensor& tensor = step.tensor(0);
  Shape shape = written_shape(step);
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    std::int64_t& size = shape[shape.size() - tensor.rank() + dim];
    size = size == -1 ? tensor.shape()[dim] : size;
  }
  return expanded(tensor, shape);
}

Tensor slice(const Step& step) {
  const std::int64_t size = step.tensor(0).shape()[step.dim()];
  const auto bound = [size](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const std::int64_t start = bound(step.size("start", 0));
  const std::int64_t stop = bound(step.size("stop", size));
  const std::int64_t stride = step.size("step", 1);
  if (stride <= 0) {
    throw std::logic_error("no requirement refused a slice whose step is not positive");
  }
  const std::int64_t length = stop > start ? (stop - start - 1) / stride + 1 : 0;
  return narrowed(step.tensor(0), step.dim(), start, length, stride);
}

Tensor select(const Step& step) {
  const std::int64_t index = step.size("index");
  const std::int64_t size = step.tensor(0).shape()[step.dim()];
  return selected(step.tensor(0), step.dim(), index < 0 ? index + size : index);
}

Tensor shard(const Step& step) {
  const std::int64_t size = step.tensor(0).shape()[step.dim()];
  const std::int64_t index = step.size("index");
  const std::int64_t count = step.size("count");
  if (index < 0 || index >= count) {
    throw std::logic_error("no requirement refused a shard that does not exist");
  }
  if (size > std::numeric_limits<std::int64_t>::max() / (index + 1)) {
    throw ir::SizeError("a size overflows 64 bits");
  }
  const std::int64_t start = index * size / count;
  return narrowed(step.tensor(0), step.dim(), start, (index + 1) * size / count - start);
}

Tensor unfold(const Step& step) {
  const Tensor& tensor = step.tensor(0);
  const std::int64_t length = tensor.shape()[step.dim()];
  const std::int64_t size = step.size("size");
  const std::int64_t dilation = step.size("dilation", 1);
  const std::int64_t advance = step.size("step", 1);
  const std::int64_t span = size == 0 ? 0 : dilation * (size - 1) + 1;
  if (advance < 1 || span > length) {
    throw std::logic_error("no requirement refused windows that do not fit");
  }
  Shape shape = shape_of(tensor);
  Shape strides(tensor.strides().begin(), tensor.strides().end());
  shape[step.dim()] = (length - span) / advance + 1;
  shape.push_back(size);
  strides.push_back(strides[step.dim()] * std::min(dilation, length + 1));
  strides[step.dim()] *= std::min(advance, length + 1);
  return {tensor.dtype(), tensor.data(), shape, strides, tensor.owner()};
}

}  // namespace

Tensor perform_view(const Step& step) {
  switch (step.operation.opcode) {
    case ir::Opcode::reshape:
    case ir::Opcode::view:
      return reshape(step);
    case ir::Opcode::permute:
      return permuted(step.tensor(0), dims_from_front(step.operation.get<Sizes>("dims")));
    case ir::Opcode::pack:
      return step.tensor(0);
    case ir::Opcode::slice:
      return slice(step);
    case ir::Opcode::select:
      return select(step);
    case ir::Opcode::expand:
      return expand(step);
    case ir::Opcode::shard:
      return shard(step);
    case ir::Opcode::unfold:
      return unfold(step);
    default:
      throw std::logic_error("the operation is not a view");
  }
}

bool is_viewable(const Step& step) { return viewed(step.tensor(0), new_shape(step)).has_value(); }

}  // namespace hostjit::interp
