#include "base/element.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace hostjit {
namespace {

#ifdef __aarch64__
using Half = __fp16;  // there, GCC before 13 lacks the other name in C++
#else
using Half = _Float16;
#endif

template <typename T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <typename T>
T convert(Number value) {
  return std::visit([](auto number) { return static_cast<T>(number); }, value);
}

std::int64_t to_integer(Number value) {
  const double* real = std::get_if<double>(&value);
  if (real != nullptr && !(std::abs(*real) < 0x1p63)) {
    return std::numeric_limits<std::int64_t>::min();
  }
  return convert<std::int64_t>(value);
}

// Towards zero, but with the last bit set if anything was lost. Rounding that to fewer bits gives
// what rounding the number itself would.
float rounded_to_odd(Number value) {
  const auto exact = convert<long double>(value);
  const auto nearest = static_cast<float>(exact);
  if (nearest == exact || std::isnan(nearest)) {
    return nearest;
  }
  const std::uint32_t overshot = std::abs(nearest) > std::abs(exact) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshot) | 1U);
}

std::uint16_t to_bfloat16(float value) {
  if (std::isnan(value)) {
    return 0x7FC0;
  }
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
}

}  // namespace

Number read_element(DType dtype, const void* address) {
  switch (dtype) {
    case DType::f32:
      return double{load<float>(address)};
    case DType::f64:
      return load<double>(address);
    case DType::f16:
      return static_cast<double>(load<Half>(address));
    case DType::bf16:
      return double{std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(address)} << 16U)};
    case DType::i8:
      return std::int64_t{load<std::int8_t>(address)};
    case DType::u8:
      return std::int64_t{load<std::uint8_t>(address)};
    case DType::i32:
      return std::int64_t{load<std::int32_t>(address)};
    case DType::i64:
      return load<std::int64_t>(address);
    case DType::boolean:
      break;
  }
  return load<std::uint8_t>(address) != 0;
}

void write_element(DType dtype, void* address, Number value) {
  switch (dtype) {
    case DType::f32:
      return store(address, convert<float>(value));
    case DType::f64:
      return store(address, convert<double>(value));
    case DType::f16:
      return store(address, static_cast<Half>(rounded_to_odd(value)));
    case DType::bf16:
      return store(address, to_bfloat16(rounded_to_odd(value)));
    case DType::i8:
    case DType::u8:
      return store(address, static_cast<std::uint8_t>(to_integer(value)));
    case DType::i32:
      return store(address, static_cast<std::int32_t>(to_integer(value)));
    case DType::i64:
      return store(address, to_integer(value));
    case DType::boolean:
      return store(address, convert<bool>(value));
  }
}

Number least_of(DType dtype) {
  if (is_float(dtype)) {
    return -std::numeric_limits<double>::infinity();
  }
  const bool is_signed = dtype != DType::u8 && dtype != DType::boolean;
  return is_signed ? std::numeric_limits<std::int64_t>::min() >> (64 - 8 * size_of(dtype)) : 0;
}

}  // namespace hostjit
