// The dot products that tiles are made of. Each adds, to every lane of a sum, the products of four
// bytes of a row with that lane's four bytes of the matrix. These two need no special instruction.
#pragma once

#include "runtime/cpu/vector/lanes.hpp"

namespace hostjit::runtime::matmul {

// A tile is `rows` by `panels`. If `is_unsigned`, the matrix's codes are taken as they are stored,
// and a sum starts from its row's correction.
template <int Rows, int Panels, bool IsUnsigned = false>
struct TileOf {
  static constexpr int rows = Rows;
  static constexpr int panels = Panels;
  static constexpr bool is_unsigned = IsUnsigned;
};

// A product of two codes fits 16 bits.
template <typename Isa>
struct WideningDot : TileOf<2, 1> {
  using Bits = typename Lanes<Isa, float>::Bits;
  using Sum = typename Lanes<Isa, float>::Integers;
  // NOLINTNEXTLINE(modernize-use-using)
  typedef std::int16_t Shorts __attribute__((vector_size(Isa::vector_bytes)));
  struct Halves {
    Shorts even;
    Shorts odd;
  };

  static Halves row(Bits codes) {
    return {__builtin_bit_cast(Shorts, codes << 8U) >> 8, __builtin_bit_cast(Shorts, codes) >> 8};
  }
  static Halves weights(Bits codes) { return row(codes ^ 0x80808080U); }
  static void add(Sum& sum, Halves weights, Halves row) {
    const auto pairs = __builtin_bit_cast(Bits, weights.even * row.even + weights.odd * row.odd);
    sum += (__builtin_bit_cast(Sum, pairs << 16U) >> 16) + (__builtin_bit_cast(Sum, pairs) >> 16);
  }
};

template <typename Isa, int Rows, int Panels>
struct PairDot : TileOf<Rows, Panels> {
  using L = Lanes<Isa, float>;
  using Sum = typename L::Vector;
  struct Pair {
    Sum even;
    Sum odd;
  };

  static Pair row(typename L::Bits pair) {
    return {L::from_bits(pair << 16U), L::from_bits(pair & 0xFFFF0000U)};
  }
  static Pair weights(typename L::Bits pair) { return row(pair); }
  static void add(Sum& sum, Pair weights, Pair row) {
    sum += weights.odd * row.odd;
    sum += weights.even * row.even;
  }
};

// For an instruction that takes both operands as they are stored.
template <typename Isa>
struct AsStored {
  using Bits = typename Lanes<Isa, float>::Bits;

  static Bits row(Bits word) { return word; }
  static Bits weights(Bits word) { return word; }
};

}  // namespace hostjit::runtime::matmul
