#include "floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace stand_in {
namespace {

constexpr std::uint64_t ones(int count) { return (std::uint64_t{1} << count) - 1; }
int bias_of(Format format) { return (1 << (format.exponent - 1)) - 1; }
std::uint64_t infinity_of(Format format) { return ones(format.exponent) << format.fraction; }
std::uint64_t sign_of(bool negative, Format format) {
  return std::uint64_t{negative} << (format.width() - 1);
}

bool truncates(Rounding rounding, bool negative) {
  return rounding == Rounding::zero || rounding == (negative ? Rounding::up : Rounding::down);
}

std::uint64_t shifted_right(std::uint64_t value, int count, Rounding rounding, bool negative) {
  using Wide = unsigned __int128;
  count = std::min(count, 100);
  const auto kept = static_cast<std::uint64_t>(Wide{value} >> count);
  const Wide rest = value - (Wide{kept} << count);
  const Wide half = Wide{1} << (count - 1);
  if (rounding == Rounding::nearest) {
    return kept + (rest > half || (rest == half && kept % 2 == 1));
  }
  if (rounding == Rounding::away) {
    return kept + (rest >= half);
  }
  return kept + (rest != 0 && !truncates(rounding, negative));
}

// Encodes significand * 2^exponent. A carry out of the fraction raises the exponent by itself.
std::uint64_t pack(bool negative, std::uint64_t significand, int exponent, Format format,
                   Rounding rounding) {
  if (significand == 0) {
    return sign_of(negative, format);
  }
  const int leading = std::max(exponent + 63 - std::countl_zero(significand), 1 - bias_of(format));
  const int dropped = leading - format.fraction - exponent;
  const std::uint64_t kept = dropped <= 0 ? significand << -dropped
                                          : shifted_right(significand, dropped, rounding, negative);
  const std::uint64_t bits =
      (static_cast<std::uint64_t>(leading + bias_of(format) - 1) << format.fraction) + kept;
  return sign_of(negative, format) |
         std::min(bits, infinity_of(format) - truncates(rounding, negative));
}

}  // namespace

double decode(std::uint64_t bits, Format format) {
  if (format == f64) {
    return std::bit_cast<double>(bits);
  }
  if (format.exponent == f32.exponent) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits << (32 - format.width())));
  }
  const std::uint64_t fraction = bits & ones(format.fraction);
  const std::uint64_t exponent = (bits >> format.fraction) & ones(format.exponent);
  double magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                                   : std::numeric_limits<double>::quiet_NaN();
  if (exponent != ones(format.exponent)) {
    magnitude =
        std::ldexp(static_cast<double>(fraction | std::uint64_t{exponent != 0} << format.fraction),
                   std::max(static_cast<int>(exponent), 1) - bias_of(format) - format.fraction);
  }
  return (bits & sign_of(true, format)) != 0 ? -magnitude : magnitude;
}

std::uint64_t encode(double value, Format format, Rounding rounding) {
  if (std::isnan(value)) {
    return ones(format.width() - 1);
  }
  if (std::isinf(value)) {
    return sign_of(value < 0, format) | infinity_of(format);
  }
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const auto exponent = static_cast<int>((bits >> 52) & ones(11));
  return pack(std::signbit(value), (bits & ones(52)) | std::uint64_t{exponent != 0} << 52,
              std::max(exponent, 1) - 1075, format, rounding);
}

std::uint64_t encode_integer(bool negative, std::uint64_t magnitude, Format format,
                             Rounding rounding) {
  return pack(negative, magnitude, 0, format, rounding);
}

double flushed(double value, Format format) {
  const auto least_normal =
      std::bit_cast<double>(static_cast<std::uint64_t>(1024 - bias_of(format)) << 52);
  return std::abs(value) < least_normal ? std::copysign(0.0, value) : value;
}

}  // namespace stand_in
