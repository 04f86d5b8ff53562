// Binary floating-point formats as bits, with every rounding that PTX names.
#pragma once

#include <cstdint>

namespace stand_in {

enum class Rounding : std::uint8_t { nearest, zero, down, up, away };

// The widths of the fields.
struct Format {
  int fraction;
  int exponent;

  int width() const { return 1 + exponent + fraction; }
  friend bool operator==(const Format&, const Format&) = default;
};

inline constexpr Format f16{10, 5};
inline constexpr Format bf16{7, 8};
inline constexpr Format tf32{10, 8};
inline constexpr Format f32{23, 8};
inline constexpr Format f64{52, 11};

// Bits above the format's width are ignored.
double decode(std::uint64_t bits, Format format);
// NaN becomes the positive one with every bit set, as on a GPU.
std::uint64_t encode(double value, Format format, Rounding rounding = Rounding::nearest);
std::uint64_t encode_integer(bool negative, std::uint64_t magnitude, Format format,
                             Rounding rounding);
// A zero of the same sign if `value` is subnormal in `format`.
double flushed(double value, Format format);

}  // namespace stand_in
