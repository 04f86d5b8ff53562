// A matrix of any dtype and strides.
#pragma once

// The vector code is compiled for several instruction sets. It gets its standard headers here,
// before one is chosen, so that their shared inline functions stay plain.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "hostjit/tensor.hpp"

namespace hostjit::runtime {

constexpr std::int64_t bytes_of(DType dtype) { return detail::info(dtype).bytes; }

// Both are positive.
constexpr std::int64_t divide_up(std::int64_t dividend, std::int64_t divisor) {
  return (dividend - 1) / divisor + 1;
}

// Strides count elements, and may be zero or negative.
struct Strided {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  Strided transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }

  // These give at most `count`.
  Strided some_rows(std::int64_t first, std::int64_t count) const {
    return {data + first * row_stride * bytes_of(dtype),
            dtype,
            std::min(count, rows - first),
            columns,
            row_stride,
            column_stride};
  }
  Strided some_columns(std::int64_t first, std::int64_t count) const {
    return transposed().some_rows(first, count).transposed();
  }
};

}  // namespace hostjit::runtime
