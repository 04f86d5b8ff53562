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
// The most terms that are copied at a time.
inline constexpr std::int64_t copied_terms = 256;
// The rows of a copy of a, in elements. An odd number of cache lines spreads them over its sets.
inline constexpr std::int64_t copied_row_pitch = copied_terms + 16;

// The rows and the sums are `f64` if b is, and `f32` otherwise. Strides count elements.
struct Block {
  Method method;
  // A row of a is `b.rows` terms, in runs of equal length.
  std::byte* const* rows;
  std::int64_t height;
  std::int64_t run;
  std::int64_t term_stride;
  std::int64_t run_stride;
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

}  // namespace hostjit::runtime::matmul
