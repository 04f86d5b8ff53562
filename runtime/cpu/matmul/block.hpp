// One work item of a matmul: the sums of some rows and columns, over all terms.
#pragma once

#include "base/panels.hpp"
#include "base/quantized.hpp"
#include "runtime/cpu/matmul/method.hpp"
#include "runtime/cpu/vector/strided.hpp"

namespace hostjit::runtime::matmul {

inline constexpr std::int64_t tile_rows = 6;
// The sums in a row of the widest tile of several rows. Blocks begin at multiples of it.
inline constexpr std::int64_t group_bytes = 256;
// An epilogue reads whole vectors, also past the last sum.
inline constexpr std::int64_t slack_bytes = 128;
// A larger b is likely in no near cache.
inline constexpr std::int64_t max_near_bytes = std::int64_t{128} << 10;
// The most terms that are copied at a time.
inline constexpr std::int64_t copied_terms = 256;
// The rows of a copy of a, in elements. An odd number of cache lines spreads them over its sets.
inline constexpr std::int64_t copied_row_pitch = copied_terms + 16;

// The rows and the sums are `f64` if b is, and `f32` otherwise. Strides count elements.
struct Block {
  Method method;
  // A row of a is `b.rows` terms, in runs of equal length. For each run, where each row has it.
  std::byte* const* rows;
  std::int64_t height;
  std::int64_t runs = 1;
  std::int64_t term_stride;
  // Unless null, the rows are evenly spaced and of one run, and are read through a copy here.
  std::byte* room_for_rows;
  // If packed, its strides hold within a panel, and the first column begins one.
  Strided b;
  bool is_packed;
  bool is_far;  // b is likely in no near cache
  // Each row has room for whole panels.
  std::byte* sums;
  std::int64_t pitch;
  // If b is `u8`: how it and the rows are quantised.
  Format format;
  std::int64_t group;

  Quantized layout() const { return {format, group, b.columns, b.rows}; }
};

// With this processor's best kernel.
void multiply(const Block& block);

// The size of the fewest equal parts of at most `most`, which is a multiple of `unit`.
constexpr std::int64_t even_part(std::int64_t whole, std::int64_t most, std::int64_t unit) {
  return whole <= most ? whole : divide_up(whole, divide_up(whole, most) * unit) * unit;
}

}  // namespace hostjit::runtime::matmul
