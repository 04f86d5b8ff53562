// Operands of products in every layout, and programs that multiply them.
#pragma once

#include <string>

#include "cuda/oracle.hpp"

namespace hostjit::test {

enum class Layout : std::uint8_t {
  // cuBLAS takes these as they lie.
  by_rows,
  by_columns,
  sliced_rows,
  sliced_columns,
  // These need a copy.
  stepped,
  reversed,
  repeated_row,
  overlapping,
};

inline constexpr Layout direct_layouts[] = {Layout::by_rows, Layout::by_columns,
                                            Layout::sliced_rows, Layout::sliced_columns};
inline constexpr Layout copied_layouts[] = {Layout::stepped, Layout::reversed, Layout::repeated_row,
                                            Layout::overlapping};
inline constexpr DType float_dtypes[] = {DType::f32, DType::f64, DType::f16, DType::bf16};

// The layout is that of the last two dimensions.
inline Tensor matrices(DType dtype, const Shape& shape, Layout layout, unsigned seed = 1) {
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::array<std::int64_t, 3> placements[] = {
      // The offset, and the two strides.
      {0, columns, 1},  {0, 1, rows},        {1, columns + 3, 1},
      {3, 1, rows + 1}, {0, 2 * columns, 2}, {rows * columns, -columns, 1},
      {0, 0, 1},        {0, 1, 1},
  };
  const auto& [offset, row_stride, column_stride] = placements[static_cast<std::size_t>(layout)];
  Shape strides(shape.size());
  strides[shape.size() - 2] = row_stride;
  strides.back() = column_stride;
  std::int64_t extent =
      layout <= Layout::by_columns ? rows * columns : 2 * (rows + 2) * (columns + 2);
  for (std::size_t dim = shape.size() - 2; dim-- > 0; extent *= shape[dim]) {
    strides[dim] = extent;
  }
  const Tensor storage = small_numbers(dtype, {extent}, seed);
  return {dtype, static_cast<std::byte*>(storage.data()) + offset * size_of(dtype), shape, strides,
          storage.owner()};
}

// `T` in `text` stands for the dtype.
inline std::string with_dtype(std::string text, DType dtype) {
  for (std::size_t at = text.find("T["); at != std::string::npos; at = text.find("T[")) {
    text.replace(at, 1, name_of(dtype));
  }
  return text;
}

inline constexpr const char* plain_product = R"(
  func @main(%a: T[M, K], %b: T[K, N]) {
    %c = matmul(%a, %b)
    return %c
  })";

// A `linear` with a bias, whose result `%h` goes through `activation`.
inline std::string layer(DType dtype, const std::string& activation) {
  return with_dtype(
      "func @main(%x: T[M, K], %w: T[N, K], %b: T[N]) {\n%h = linear(%x, %w, %b)\n" +
          (activation.empty() ? "return %h }" : "%y = " + activation + "\nreturn %y }"),
      dtype);
}

inline std::vector<Datum> layer_arguments(DType dtype, std::int64_t m, std::int64_t n,
                                          std::int64_t k) {
  return {small_numbers(dtype, {m, k}, 1), small_numbers(dtype, {n, k}, 2),
          small_numbers(dtype, {n}, 3)};
}

// A few units in the last place. cuBLASLt's own GELU is not promised to be better than 1e-4.
inline double activation_tolerance(DType dtype) {
  return dtype == DType::bf16 ? 2e-2 : dtype == DType::f16 ? 2e-3 : 1e-4;
}

}  // namespace hostjit::test
