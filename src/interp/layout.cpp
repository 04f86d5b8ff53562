#include "interp/layout.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "ir/size.hpp"

namespace hostjit::interp {
namespace {

Shape strides_of(const Tensor& tensor) {
  return {tensor.strides().begin(), tensor.strides().end()};
}

// The view whose first element is element `start` of dimension `dim`.
Tensor view_from(const Tensor& tensor, Extents shape, Extents strides, std::size_t dim = 0,
                 std::int64_t start = 0) {
  auto* data = static_cast<std::byte*>(tensor.data());
  if (count_of(shape) != 0 && start != 0) {
    data += start * tensor.strides()[dim] * size_of(tensor.dtype());
  }
  return {tensor.dtype(), data, shape, strides, tensor.owner()};
}

// Elements at equal distances: neighbouring dimensions that could be one.
struct Run {
  std::int64_t length;
  std::int64_t stride;
};

std::vector<Run> runs_from_innermost(const Tensor& tensor) {
  std::vector<Run> runs;
  for (std::size_t dim = tensor.rank(); dim-- > 0;) {
    const Run run{tensor.shape()[dim], tensor.strides()[dim]};
    if (run.length == 1) {
      continue;
    }
    if (!runs.empty() && run.stride == runs.back().length * runs.back().stride) {
      runs.back().length *= run.length;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace

Cursor::Cursor(const Tensor& tensor) : tensor_(&tensor), element_bytes_(size_of(tensor.dtype())) {}

std::byte* Cursor::next() {
  std::byte* address = static_cast<std::byte*>(tensor_->data()) + offset_ * element_bytes_;
  for (std::size_t dim = tensor_->rank(); dim-- > 0;) {
    if (index_[dim] + 1 < tensor_->shape()[dim]) {
      ++index_[dim];
      offset_ += tensor_->strides()[dim];
      break;
    }
    offset_ -= index_[dim] * tensor_->strides()[dim];
    index_[dim] = 0;
  }
  return address;
}

Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

std::int64_t count_of(Extents shape) {
  std::int64_t count = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] < 0) {
      throw ir::SizeError("a size is negative");
    }
    if (__builtin_mul_overflow(count, shape[dim], &count)) {
      throw ir::SizeError("the number of elements overflows 64 bits");
    }
  }
  return count;
}

Shape broadcast(Extents left, Extents right) {
  if (left.size() < right.size()) {
    std::swap(left, right);
  }
  Shape shape(left.begin(), left.end());
  for (std::size_t dim = 0; dim < right.size(); ++dim) {
    std::int64_t& size = shape[shape.size() - right.size() + dim];
    size = size == 1 ? right[dim] : size;
  }
  return shape;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (!std::ranges::equal(from.shape(), to.shape())) {
    throw std::logic_error("no requirement refused a copy between different shapes");
  }
  const auto element_bytes = static_cast<std::size_t>(size_of(to.dtype()));
  if (from.dtype() == to.dtype() && from.is_dense() && to.is_dense() && to.element_count() > 0) {
    std::memmove(to.data(), from.data(), to.element_count() * element_bytes);
    return;
  }
  Cursor source(from);
  Cursor target(to);
  for (std::int64_t left = to.element_count(); left > 0; --left) {
    if (from.dtype() == to.dtype()) {
      std::memcpy(target.next(), source.next(), element_bytes);
    } else {
      target.write(source.read());
    }
  }
}

Tensor expanded(const Tensor& tensor, Extents shape) {
  if (shape.size() < tensor.rank()) {
    throw std::logic_error("a broadcast lowers the rank");
  }
  Shape strides(shape.size(), 0);
  const std::size_t added = shape.size() - tensor.rank();
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] == shape[added + dim]) {
      strides[added + dim] = tensor.strides()[dim];
    } else if (tensor.shape()[dim] != 1) {
      throw std::logic_error("no requirement refused sizes that do not broadcast");
    }
  }
  return view_from(tensor, shape, strides);
}

Tensor permuted(const Tensor& tensor, Extents order) {
  Shape shape;
  Shape strides;
  for (const std::int64_t dim : order) {
    shape.push_back(tensor.shape()[static_cast<std::size_t>(dim)]);
    strides.push_back(tensor.strides()[static_cast<std::size_t>(dim)]);
  }
  return view_from(tensor, shape, strides);
}

Tensor with_dims_last(const Tensor& tensor, std::span<const int> dims) {
  Shape order;
  for (int dim = 0; dim < static_cast<int>(tensor.rank()); ++dim) {
    if (!std::ranges::binary_search(dims, dim)) {
      order.push_back(dim);
    }
  }
  order.insert(order.end(), dims.begin(), dims.end());
  return permuted(tensor, order);
}

Tensor narrowed(const Tensor& tensor, std::size_t dim, std::int64_t start, std::int64_t length,
                std::int64_t step) {
  if (length > 0 && (start < 0 || start + (length - 1) * step >= tensor.shape()[dim])) {
    throw std::logic_error("no requirement refused a view outside its operand");
  }
  Shape shape = shape_of(tensor);
  Shape strides = strides_of(tensor);
  shape[dim] = length;
  if (length > 1 && __builtin_mul_overflow(strides[dim], step, &strides[dim])) {
    throw ir::SizeError("a stride overflows 64 bits");
  }
  return view_from(tensor, shape, strides, dim, start);
}

Tensor selected(const Tensor& tensor, std::size_t dim, std::int64_t index) {
  if (index < 0 || index >= tensor.shape()[dim]) {
    throw std::logic_error("no requirement refused an index outside its dimension");
  }
  Shape shape = shape_of(tensor);
  Shape strides = strides_of(tensor);
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim));
  strides.erase(strides.begin() + static_cast<std::ptrdiff_t>(dim));
  return view_from(tensor, shape, strides, dim, index);
}

Tensor unsqueezed(const Tensor& tensor, std::size_t dim) {
  Shape shape = shape_of(tensor);
  Shape strides = strides_of(tensor);
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(dim), 1);
  strides.insert(strides.begin() + static_cast<std::ptrdiff_t>(dim), 0);
  return view_from(tensor, shape, strides);
}

std::optional<Tensor> viewed(const Tensor& tensor, Extents shape) {
  if (count_of(shape) != tensor.element_count()) {
    throw std::logic_error("no requirement refused a reshape to another number of elements");
  }
  if (tensor.element_count() <= 1) {
    return view_from(tensor, shape, {});
  }
  // A new dimension must lie within one run: it takes its size off what is left of the run.
  std::vector<Run> runs = runs_from_innermost(tensor);
  auto run = runs.begin();
  Shape strides(shape.size());
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (run->length == 1 && shape[dim] != 1) {
      ++run;
    }
    if (run->length % shape[dim] != 0) {
      return std::nullopt;
    }
    strides[dim] = run->stride;
    *run = {run->length / shape[dim], run->stride * shape[dim]};
  }
  return view_from(tensor, shape, strides);
}

}  // namespace hostjit::interp
