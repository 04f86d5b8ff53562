// Concrete strided tensors: walking their elements, and making views of them. A view keeps the
// `owner()` of its operand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/element.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit::interp {

using Shape = std::vector<std::int64_t>;
using Extents = std::span<const std::int64_t>;

// Visits the elements of a tensor in row-major order. The tensor must outlive it.
class Cursor {
 public:
  explicit Cursor(const Tensor& tensor);
  explicit Cursor(Tensor&&) = delete;

  // Each moves on by one element.
  Number read() { return read_element(tensor_->dtype(), next()); }
  void write(Number value) { write_element(tensor_->dtype(), next(), value); }
  std::byte* next();

 private:
  const Tensor* tensor_;
  std::int64_t element_bytes_;
  std::int64_t offset_ = 0;
  std::array<std::int64_t, max_rank> index_{};
};

Shape shape_of(const Tensor& tensor);
// Throws `ir::SizeError` on overflow.
std::int64_t count_of(Extents shape);
Shape broadcast(Extents left, Extents right);

// Converts as `cast` does. The shapes are equal, and the memory is disjoint.
void copy_elements(const Tensor& from, const Tensor& to);

Tensor expanded(const Tensor& tensor, Extents shape);
Tensor permuted(const Tensor& tensor, Extents order);
// Moves `dims`, which are in increasing order, to the end.
Tensor with_dims_last(const Tensor& tensor, std::span<const int> dims);
Tensor narrowed(const Tensor& tensor, std::size_t dim, std::int64_t start, std::int64_t length,
                std::int64_t step = 1);
Tensor selected(const Tensor& tensor, std::size_t dim, std::int64_t index);
Tensor unsqueezed(const Tensor& tensor, std::size_t dim);
// The same elements in another shape, if some strides can show that.
std::optional<Tensor> viewed(const Tensor& tensor, Extents shape);

}  // namespace hostjit::interp
