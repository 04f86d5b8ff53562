// Single elements of any dtype, read and written as numbers.
#pragma once

#include <cstdint>
#include <variant>

#include "hostjit/tensor.hpp"

namespace hostjit {

using Number = std::variant<std::int64_t, double, bool>;

constexpr bool is_float(DType dtype) { return dtype <= DType::bf16; }
constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

// Exact: floats widen to `double` and integers to `int64_t`.
Number read_element(DType dtype, const void* address);

// Converts as `cast` does. Integers wrap. A float goes to an integer by truncation to `i64`, where
// NaN and values out of range give the least `i64`, and then wraps. `f16` and `bf16` round to
// nearest even, by way of `f32`.
void write_element(DType dtype, void* address, Number value);

// Minus infinity, for floats.
Number least_of(DType dtype);

}  // namespace hostjit
