// The bytes of a quantised matrix and of the rows that multiply it, on every processor.
// docs/precision.md has the layout.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "hostjit/tensor.hpp"

namespace hostjit {

class PanelMemory;

// `whole` is laid out as `int8`, for rows that are whole numbers already. Those may be -128, and so
// the matrix's codes may not.
enum class Format : std::uint8_t { int8, int4, bf16, whole };

inline constexpr std::array<std::string_view, 4> format_names{"int8", "int4", "bf16", "whole"};
constexpr std::string_view name_of(Format format) {
  return format_names[static_cast<std::size_t>(format)];
}
std::optional<Format> format_named(std::string_view name);

// A matrix [N, K], in panels of 16 of its rows. These are columns of the matmul's result.
struct Quantized {
  static constexpr std::int64_t panel = 16;
  // A line has four bytes for each of a panel's rows: a scale, or some consecutive elements.
  static constexpr std::int64_t line = 64;
  static constexpr std::int64_t default_group = 128;
  static constexpr std::int64_t max_group = 256;
  // So many `int4` codes share a step and a least value, which make bytes of them.
  static constexpr std::int64_t subgroup = 32;
  // Codes are unsigned: this one is zero.
  static constexpr int zero = 128;

  Format format = Format::int8;
  std::int64_t group = default_group;  // so many elements along K share a scale
  std::int64_t n = 0;
  std::int64_t k = 0;

  constexpr std::int64_t padded_k() const {
    const std::int64_t unit = format == Format::bf16 ? line / 2 : std::min(group, line);
    return (k + unit - 1) & -unit;
  }
  constexpr std::int64_t groups() const { return (k + group - 1) / group; }
  constexpr std::int64_t panels() const { return (n + panel - 1) / panel; }
  // In a panel, before element `at`, which begins a group or is `padded_k`.
  constexpr std::int64_t bytes_before(std::int64_t at) const {
    return format == Format::bf16
               ? at * 2 * panel
               : (at + group - 1) / group * line + at * (format == Format::int4 ? 9 : panel);
  }
  constexpr std::int64_t panel_bytes() const { return bytes_before(padded_k()); }
  // Of a row that `quantize` has rounded: its codes, and then a `RowGroup` for each group.
  constexpr std::int64_t row_bytes() const {
    return format == Format::bf16 ? 2 * padded_k() : padded_k() + (groups() + 7) / 8 * line;
  }
};

struct RowGroup {
  float scale;
  std::int32_t correction;  // the sum of its codes times -128, which offsets the matrix's zero
};

// To nearest even. Subnormals become zero, as they do in the processors' dot products.
std::uint16_t rounded_to_bf16(float value);

// Gives u8[panels, panel bytes], or nothing if an element is not finite in `f32`. The matrix is of
// floats, and has any strides.
std::optional<Tensor> encode(const Quantized& layout, const Tensor& matrix, PanelMemory& memory);

// Writes the elements of one group of a row, padding included, and gives the scale that they lack.
float decode(const Quantized& layout, const std::byte* bytes, std::int64_t row, std::int64_t group,
             float* elements);

}  // namespace hostjit
