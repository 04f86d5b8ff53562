// The types of values, and types as the text declares them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/element.hpp"
#include "hostjit/tensor.hpp"
#include "ir/size.hpp"

namespace hostjit::ir {

enum class MemorySpace : std::uint8_t { host, device };

// A scalar (`i64`, `f64` or `bool`) or a tensor. Sizes and strides are always expressions: one that
// only a run can tell is a symbol bound to the value itself. Strides count elements; the stride of
// a dimension of size 1 means nothing.
struct Type {
  DType dtype = DType::i64;
  bool is_tensor = false;
  std::vector<Size> shape;
  std::vector<Size> strides;
  MemorySpace space = MemorySpace::host;

  static Type scalar(DType dtype);
  static Type dense(DType dtype, std::vector<Size> shape);

  int rank() const { return static_cast<int>(shape.size()); }
  Size element_count() const { return product(shape); }
  Size bytes() const { return element_count() * size_of(dtype); }
  // Provably row-major with no gaps.
  bool is_dense() const;
  // The sizes, if all are constants.
  std::optional<std::vector<std::int64_t>> static_shape() const;

  friend bool operator==(const Type&, const Type&) = default;
};

// A type as written on a parameter, a carried value or a result.
struct Annotation {
  DType dtype = DType::i64;
  bool is_tensor = false;
  std::vector<std::optional<Size>> shape;  // none stands for `?`
  // On a parameter or a carried value: the code may assume that it is row-major and, for a
  // parameter, that it overlaps no `inout` argument.
  bool dense = false;

  static Annotation of(const Type& type);
};

// PyTorch's rule for two tensors with dimensions.
DType promote(DType left, DType right);
// The dtype that arithmetic on `dtype` is done in: `f32` for 16-bit floats, else itself.
DType arithmetic_dtype(DType dtype);

}  // namespace hostjit::ir
