// One run of one operation, as the code that computes it sees it, and that code's entry points.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string_view>

#include "interp/layout.hpp"
#include "ir/function.hpp"

namespace hostjit::interp {

// A fault of the run that has no place yet. It becomes a `RunError` at the operation.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What an operation needs from the run around it.
class Surroundings {
 public:
  virtual ~Surroundings() = default;

  virtual std::int64_t value_of(ir::Size size) const = 0;
  // Row-major memory for the operation's result, which overlaps no operand.
  virtual Tensor new_tensor(const ir::Operation& operation, DType dtype, Extents shape) = 0;
};

struct Step {
  const ir::Operation& operation;
  std::span<const Datum> operands;
  Surroundings& surroundings;

  const Tensor& tensor(std::size_t position) const { return std::get<Tensor>(operands[position]); }
  std::int64_t size(std::string_view attribute, std::int64_t fallback = 0) const;
  // The only dimension that the operation works along.
  std::size_t dim() const { return static_cast<std::size_t>(operation.dims.at(0)); }
  Tensor new_result(Extents shape) const;
  // The sizes of the result's type, as the text declares them or the destination has them.
  Shape declared_shape() const;
};

Number number_of(const Datum& scalar);
Datum datum_of(Number number);
// Rounds or wraps as storing it in `dtype` does.
Number converted(Number number, DType dtype);
// For an attribute that lists dimensions, some perhaps counted from the end.
Shape dims_from_front(std::span<const ir::Size> dims);
// Where the element of a `load` or `store` is.
void* element_address(const Tensor& tensor, std::span<const Datum> indices);

// Gives `visit` each pixel of a window operation's result, with each tap that reads no padding, and
// the image's pixel there. All are numbered in row-major order. `counts` is the result's shape.
void for_each_tap(const Step& step, Extents counts,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit);

// The result of an operation that computes, views or queries.
Datum perform(const Step& step);

Datum perform_elementwise(const Step& step);
Tensor perform_reduction(const Step& step);
Tensor perform_row(const Step& step);
Tensor perform_matrix(const Step& step);
Tensor perform_quantized(const Step& step);
Tensor perform_window(const Step& step);
Tensor perform_pack_filters(const Step& step);
Tensor perform_attention(const Step& step);
Tensor perform_lapack(const Step& step);
Tensor perform_creation(const Step& step);
Tensor perform_view(const Step& step);
Tensor perform_argsort(const Step& step);
// Writes the values of an `index_put` or `scatter` into `target`, which overlaps no other operand.
void put_values(const Step& step, const Tensor& target);
bool is_viewable(const Step& step);

}  // namespace hostjit::interp
