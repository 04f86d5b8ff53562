#include "ir/type.hpp"

#include <algorithm>

namespace hostjit::ir {

Type Type::scalar(DType dtype) { return {.dtype = dtype}; }

Type Type::dense(DType dtype, std::vector<Size> shape) {
  std::vector<Size> strides(shape.size(), 1);
  for (std::size_t dim = shape.size(); dim-- > 1;) {
    strides[dim - 1] = strides[dim] * shape[dim];
  }
  return {dtype, true, std::move(shape), std::move(strides)};
}

bool Type::is_dense() const {
  if (std::ranges::count(shape, Size(0)) > 0) {
    return true;
  }
  Size expected = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1 && strides[dim] != expected) {
      return false;
    }
    if (dim > 0) {
      expected = expected * shape[dim];
    }
  }
  return true;
}

std::optional<std::vector<std::int64_t>> Type::static_shape() const {
  std::vector<std::int64_t> sizes;
  for (const Size size : shape) {
    const auto constant = size.constant();
    if (!constant) {
      return std::nullopt;
    }
    sizes.push_back(*constant);
  }
  return sizes;
}

Annotation Annotation::of(const Type& type) {
  return {type.dtype, type.is_tensor, {type.shape.begin(), type.shape.end()}};
}

DType promote(DType left, DType right) {
  if (left == right || right == DType::boolean) {
    return left;
  }
  if (left == DType::boolean) {
    return right;
  }
  if (is_float(left) != is_float(right)) {
    return is_float(left) ? left : right;
  }
  if (size_of(left) != size_of(right)) {
    return size_of(left) > size_of(right) ? left : right;
  }
  // f16 with bf16, or i8 with u8, for which PyTorch has an i16.
  return is_float(left) ? DType::f32 : DType::i32;
}

DType arithmetic_dtype(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

}  // namespace hostjit::ir
