#include "elements.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace hostjit::cli {
namespace {

constexpr int half_sign = 0x8000;
constexpr int half_infinity = 0x7c00;
constexpr int half_nan = 0x7e00;
constexpr int half_fraction_bits = 10;
constexpr int half_least_exponent = -14;

float from_half(int bits) {
  const int magnitude = bits & ~half_sign;
  float value = magnitude == half_infinity ? HUGE_VALF : NAN;
  if (magnitude < half_infinity) {
    // Subnormals continue the first normal binade downwards.
    const int binade = std::max((magnitude >> half_fraction_bits) - 1, 0);
    value = std::ldexp(static_cast<float>(magnitude - (binade << half_fraction_bits)),
                       binade + half_least_exponent - half_fraction_bits);
  }
  return (bits & half_sign) != 0 ? -value : value;
}

// Rounds towards zero.
std::uint16_t to_half(float value) {
  const float size = std::abs(value);
  int magnitude = std::isnan(value) ? half_nan : half_infinity;
  if (size < 0x1p16F) {
    const int exponent = std::max(std::ilogb(size), half_least_exponent);
    magnitude = ((exponent - half_least_exponent) << half_fraction_bits) +
                static_cast<int>(std::ldexp(size, half_fraction_bits - exponent));
  }
  return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? half_sign : 0));
}

template <typename T>
void store_as(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <typename T>
void store_integer(std::byte* address, Exact value) {
  const bool fits =
      value >= std::numeric_limits<T>::lowest() && value <= std::numeric_limits<T>::max();
  store_as(address, fits ? static_cast<T>(value) : T{});
}

void store_nearby(DType dtype, std::byte* address, Exact value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::f32:
      return store_as(address, single);
    case DType::f64:
      return store_as(address, static_cast<double>(value));
    case DType::f16:
      return store_as(address, to_half(single));
    case DType::bf16:
      return store_as(address,
                      static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(single) >> 16));
    case DType::i8:
      return store_integer<std::int8_t>(address, value);
    case DType::u8:
      return store_integer<std::uint8_t>(address, value);
    case DType::i32:
      return store_integer<std::int32_t>(address, value);
    case DType::i64:
      return store_integer<std::int64_t>(address, value);
    case DType::boolean:
      return store_as(address, value != 0);
  }
}

template <typename T>
Tensor scalar_tensor(DType dtype, T value) {
  Tensor tensor = Tensor::empty(dtype, {});
  store_as(address_in(tensor, 0), value);
  return tensor;
}

}  // namespace

std::byte* address_in(const Tensor& tensor, std::int64_t offset) {
  return static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.dtype());
}

Exact load_element(DType dtype, const std::byte* address) {
  switch (dtype) {
    case DType::f32:
      return load_as<float>(address);
    case DType::f64:
      return load_as<double>(address);
    case DType::f16:
      return from_half(load_as<std::uint16_t>(address));
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{load_as<std::uint16_t>(address)} << 16);
    case DType::i8:
      return load_as<std::int8_t>(address);
    case DType::u8:
      return load_as<std::uint8_t>(address);
    case DType::i32:
      return load_as<std::int32_t>(address);
    case DType::i64:
      return load_as<std::int64_t>(address);
    case DType::boolean:
      break;
  }
  return *address == std::byte{0} ? 0 : 1;
}

bool store_element(DType dtype, std::byte* address, Exact value) {
  store_nearby(dtype, address, value);
  const Exact stored = load_element(dtype, address);
  return stored == value || (std::isnan(stored) && std::isnan(value));
}

std::string element_text(DType dtype, Exact value) {
  if (std::isnan(value)) {
    return "nan";
  }
  switch (dtype) {
    case DType::f64:
      return fmt::to_string(static_cast<double>(value));
    case DType::f32:
    case DType::f16:
    case DType::bf16:
      return fmt::to_string(static_cast<float>(value));
    case DType::boolean:
      return fmt::to_string(value != 0);
    default:
      return fmt::to_string(static_cast<std::int64_t>(value));
  }
}

Tensor as_tensor(const Datum& datum) {
  if (const auto* integer = std::get_if<std::int64_t>(&datum)) {
    return scalar_tensor(DType::i64, *integer);
  }
  if (const auto* real = std::get_if<double>(&datum)) {
    return scalar_tensor(DType::f64, *real);
  }
  if (const auto* truth = std::get_if<bool>(&datum)) {
    return scalar_tensor(DType::boolean, *truth);
  }
  return std::get<Tensor>(datum);
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

}  // namespace hostjit::cli
