// Rounds a row of activations, to the same bytes with every instruction set.
#pragma once

#include "base/quantized.hpp"
#include "runtime/cpu/vector/lanes.hpp"

namespace hostjit::runtime {

template <typename Isa>
class Rounding {
  using L = Lanes<Isa, float>;
  using Vector = typename L::Vector;
  using Bits = typename L::Bits;
  using Integers = typename L::Integers;

 public:
  static void round_row(const Quantized& layout, const float* row, std::byte* bytes) {
    const std::int64_t padded = layout.padded_k();
    auto* groups = bytes + padded;
    for (std::int64_t first = 0; first < layout.k; first += layout.group) {
      const std::int64_t count = std::min(layout.group, padded - first);
      const float* values = row + first;
      float last[Quantized::max_group];
      if (first + count > layout.k) {
        std::fill(std::copy(values, row + layout.k, last), last + count, 0);
        values = last;
      }
      if (layout.format == Format::bf16) {
        round_to_bf16(values, count, bytes + 2 * first);
      } else {
        const RowGroup group = layout.format == Format::whole
                                   ? keep_whole(values, count, bytes + first)
                                   : round_to_int8(values, count, bytes + first);
        std::memcpy(groups, &group, sizeof group);
        groups += sizeof group;
      }
    }
    if (layout.format != Format::bf16) {
      std::memset(groups, 0, (bytes - groups + padded) & (Quantized::line - 1));
    }
  }

 private:
  template <typename Narrow>
  static void store_narrowed(Bits bits, std::byte* place) {
    // NOLINTNEXTLINE(modernize-use-using)
    typedef Narrow Packed __attribute__((vector_size(L::count * sizeof(Narrow))));
    if constexpr (requires { &Isa::store_bytes; } && sizeof(Narrow) == 1) {
      Isa::store_bytes(bits, place);
    } else {
      const auto packed = __builtin_convertvector(bits, Packed);
      std::memcpy(place, &packed, sizeof packed);
    }
  }

  static void round_to_bf16(const float* values, std::int64_t count, std::byte* bytes) {
    for (std::int64_t at = 0; at < count; at += L::count) {
      const Bits bits = L::bits(L::load(values + at));
      const auto size = __builtin_bit_cast(Integers, bits & 0x7FFFFFFFU);
      const Bits rounded = (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
      const Bits finite = size < 0x00800000 ? Bits{} : rounded;
      store_narrowed<std::uint16_t>(size > 0x7F800000 ? Bits{} + 0x7FC0U : finite, bytes + 2 * at);
    }
  }

  static RowGroup keep_whole(const float* values, std::int64_t count, std::byte* codes) {
    Integers sums{};
    for (std::int64_t at = 0; at < count; at += L::count) {
      Vector each = L::load(values + at);
      each = each > -128 ? each : Vector{} - 128;
      const Integers rounded = Isa::to_nearest(each < 127 ? each : Vector{} + 127);
      sums += rounded;
      store_narrowed<std::uint8_t>(__builtin_bit_cast(Bits, rounded), codes + at);
    }
    return {1, -Quantized::zero * across<true>(sums)[0]};
  }

  // Sizes are compared by their bits, among which those of NaN are the greatest.
  static RowGroup round_to_int8(const float* values, std::int64_t count, std::byte* codes) {
    Integers sizes{};
    for (std::int64_t at = 0; at < count; at += L::count) {
      const auto each = __builtin_bit_cast(Integers, L::bits(L::load(values + at)) & 0x7FFFFFFFU);
      sizes = each > sizes ? each : sizes;
    }
    const std::int32_t greatest = across<false>(sizes)[0];
    if (greatest == 0 || greatest >= 0x7F800000) {
      std::fill_n(codes, count, std::byte{});
      return {greatest == 0 ? 0 : std::numeric_limits<float>::quiet_NaN(), 0};
    }
    const auto size = std::bit_cast<float>(greatest);
    // The inverse of a tiny size would overflow.
    const float boost = size < 0x1p-64F ? 0x1p64F : 1;
    const float inverse = 127 / (size * boost);
    Integers sums{};
    for (std::int64_t at = 0; at < count; at += L::count) {
      const Integers rounded = Isa::to_nearest(L::load(values + at) * boost * inverse);
      sums += rounded;
      store_narrowed<std::uint8_t>(__builtin_bit_cast(Bits, rounded), codes + at);
    }
    return {size / 127, -Quantized::zero * across<true>(sums)[0]};
  }

  template <int Size, int... Lane>
  static Integers swapped(Integers vector, std::integer_sequence<int, Lane...> /*lanes*/) {
    return __builtin_shufflevector(vector, vector, (Lane ^ Size)...);
  }

  template <bool Adds, int Size = L::count / 2>
  static Integers across(Integers vector) {
    const Integers other = swapped<Size>(vector, std::make_integer_sequence<int, L::count>());
    vector = Adds ? vector + other : other > vector ? other : vector;
    if constexpr (Size > 1) {
      return across<Adds, Size / 2>(vector);
    }
    return vector;
  }
};

}  // namespace hostjit::runtime
