// Vector arithmetic. `Isa` names the instruction set and has its `vector_bytes`.
// Everything here depends on it, so that no two sets share a function.
#pragma once

#include "runtime/cpu/vector/strided.hpp"

namespace hostjit::runtime {

template <typename Isa, typename T>
struct Lanes {
  static constexpr int count = Isa::vector_bytes / sizeof(T);
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

  using Integer = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  // GCC applies the attribute to a dependent type only in a typedef.
  // NOLINTBEGIN(modernize-use-using)
  typedef T Vector __attribute__((vector_size(Isa::vector_bytes)));
  typedef Integer Bits __attribute__((vector_size(Isa::vector_bytes)));
  typedef std::make_signed_t<Integer> Integers __attribute__((vector_size(Isa::vector_bytes)));
  typedef std::uint16_t Shorts __attribute__((vector_size(Isa::vector_bytes)));
  // NOLINTEND(modernize-use-using)

  static constexpr std::int64_t padded(std::int64_t size) {
    return (size + count - 1) / count * count;
  }

  // Subtracting zero changes no number, not even -0.
  static Vector splat(T value) { return value - Vector{}; }

  static Vector load(const T* address) {
    Vector vector;
    std::memcpy(&vector, address, sizeof vector);
    return vector;
  }

  static void store(T* address, Vector vector) { std::memcpy(address, &vector, sizeof vector); }

  static Bits bits(Vector vector) { return __builtin_bit_cast(Bits, vector); }
  static Vector from_bits(Bits bits) { return __builtin_bit_cast(Vector, bits); }

  static Vector positions() {
    Vector vector{};
    for (int lane = 0; lane < count; ++lane) {
      vector[lane] = static_cast<T>(lane);
    }
    return vector;
  }

  // A NaN in `other` loses. It reaches the result through its exponential.
  static Vector greater(Vector so_far, Vector other) { return other > so_far ? other : so_far; }

  // What to subtract from scores whose greatest is this. Hidden ones must not become NaN.
  static Vector origin(Vector greatest) { return greatest == hidden ? Vector{} : greatest; }

  // Of x that is not positive. Subnormal results, which are slow to use, are zero.
  static Vector exp(Vector x) {
    constexpr bool narrow = sizeof(T) == 4;
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    // Adding this leaves the biased exponent in the low bits.
    constexpr T rounder = narrow ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
    constexpr T ln2_high = 0x1.62e4p-1;
    constexpr T ln2_low = 0x1.7f7d1cf79abcap-20;
    const Vector rounded = x * std::numbers::log2e_v<T> + rounder;
    const Vector n = rounded - rounder;
    const Vector r = x - n * ln2_high - n * ln2_low;
    const Vector result = taylor<0, narrow ? 7 : 13>(r) * from_bits(bits(rounded) << fraction_bits);
    return x < T{narrow ? -87 : -708} ? Vector{} : result;
  }

  // Swaps the two off-diagonal blocks of `Size` lanes in each square of twice that.
  template <int Size>
  static void swap_blocks(Vector& upper, Vector& lower) {
    swap_blocks<Size>(upper, lower, std::make_integer_sequence<int, count>());
  }

  template <int Size = count / 2>
  [[gnu::always_inline]] static void transpose(Vector* square) {
#pragma GCC unroll 16
    for (int row = 0; row < count; ++row) {
      if ((row & Size) == 0) {
        swap_blocks<Size>(square[row], square[row + Size]);
      }
    }
    if constexpr (Size > 1) {
      transpose<Size / 2>(square);
    }
  }

  // Lane i is the sum of the lanes of `square[i]`, which is spoiled.
  template <int Size = count / 2>
  [[gnu::always_inline]] static Vector row_sums(Vector* square) {
#pragma GCC unroll 8
    for (int row = 0; row < Size; ++row) {
      swap_blocks<Size>(square[row], square[row + Size]);
      square[row] += square[row + Size];
    }
    if constexpr (Size > 1) {
      return row_sums<Size / 2>(square);
    }
    return square[0];
  }

  // The sum of the lanes of each. They are spoiled.
  [[gnu::always_inline]] static std::array<T, 4> sums_of_four(Vector* four) {
    if constexpr (count == 2) {
      return {four[0][0] + four[0][1], four[1][0] + four[1][1], four[2][0] + four[2][1],
              four[3][0] + four[3][1]};
    } else {
      swap_blocks<count / 2>(four[0], four[2]);
      swap_blocks<count / 2>(four[1], four[3]);
      Vector even = four[0] + four[2];
      Vector odd = four[1] + four[3];
      swap_blocks<count / 4>(even, odd);
      Vector all = even + odd;
      if constexpr (count > 4) {
        all = across<true, count / 8>(all);
      }
      return {all[0], all[count / 4], all[count / 2], all[count / 4 * 3]};
    }
  }

  // In every lane, the greatest or the sum of all lanes.
  template <bool Adds, int Size = count / 2>
  static Vector across(Vector vector) {
    Vector other = vector;
    swap_blocks<Size>(vector, other);
    vector = Adds ? vector + other : greater(vector, other);
    if constexpr (Size > 1) {
      return across<Adds, Size / 2>(vector);
    }
    return vector;
  }

  // c = c * keep + a b. A row of b or c is `Vectors` vectors; `keep` has two, which they take in
  // turn.
  struct Product {
    const T* a;
    std::int64_t a_row_stride;
    std::int64_t a_term_stride;
    const T* b;
    std::int64_t b_term_stride;
    std::int64_t terms;
    T* c;
    const Vector* keep;
  };

  template <int Rows, int Vectors>
  static void multiply(const Product& product) {
    Vector sums[Rows][Vectors] = {};
    const T* a = product.a;
    const T* b = product.b;
#pragma GCC unroll 2
    for (std::int64_t term = 0; term < product.terms; ++term) {
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const T factor = a[term * product.a_term_stride + row * product.a_row_stride];
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[row][vector] += factor * load(b + term * product.b_term_stride + vector * count);
        }
      }
    }
    const Vector keep[2] = {product.keep[0], product.keep[1]};
    T* c = product.c;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector, c += count) {
        store(c, load(c) * keep[vector % 2] + sums[row][vector]);
      }
    }
  }

 private:
  static constexpr double inverse_factorial(int n) {
    return n < 2 ? 1 : inverse_factorial(n - 1) / n;
  }

  template <int First, int Last>
  [[gnu::always_inline]] static Vector taylor(Vector r) {
    constexpr auto coefficient = static_cast<T>(inverse_factorial(First));
    if constexpr (First == Last) {
      return splat(coefficient);
    } else {
      return taylor<First + 1, Last>(r) * r + coefficient;
    }
  }

  template <int Size, int... Lane>
  [[gnu::always_inline]] static void swap_blocks(Vector& upper, Vector& lower,
                                                 std::integer_sequence<int, Lane...> /*lanes*/) {
    const Vector left =
        __builtin_shufflevector(upper, lower, ((Lane & Size) != 0 ? count + Lane - Size : Lane)...);
    lower =
        __builtin_shufflevector(upper, lower, ((Lane & Size) != 0 ? count + Lane : Lane + Size)...);
    upper = left;
  }
};

}  // namespace hostjit::runtime
