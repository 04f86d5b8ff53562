// Moves blocks between tensors of any dtype and strides, and the whole vectors of `T` that
// attention computes with.
#pragma once

#include "runtime/cpu/vector/lanes.hpp"

namespace hostjit::runtime::attention {

template <typename Isa, typename T>
class Staging {
 public:
  using L = Lanes<Isa, T>;
  using Vector = typename L::Vector;

  // The most rows and columns of a block, and the distance between its rows here.
  static constexpr std::int64_t side = 256 / sizeof(T);

  // Rows of whole vectors.
  struct Dense {
    const T* data;
    std::int64_t pitch;
  };

  T* room() { return room_; }

  // The block where it lies, if that will do, or else a copy.
  Dense read(const Strided& block) {
    if (block.element == native && block.column_stride == 1 && block.columns % L::count == 0) {
      return {reinterpret_cast<const T*>(block.data), block.row_stride};
    }
    return copy(block);
  }

  // Rows are padded with zeros. A `bool` becomes what it adds to a score.
  Dense copy(Strided block) {
    const bool is_one_row = block.row_stride == 0;
    block.rows = is_one_row ? 1 : block.rows;
    if (block.element == native) {
      copy_as<T, native>(block);
    } else if (block.element == Element::boolean) {
      copy_as<std::uint8_t, Element::boolean>(block);
    } else if constexpr (native == Element::f32) {
      block.element == Element::f16 ? copy_as<std::uint16_t, Element::f16>(block)
                                    : copy_as<std::uint16_t, Element::bf16>(block);
    }
    return {room_, is_one_row ? 0 : side};
  }

  // From the room.
  void write(const Strided& block) const {
    if (block.element == native) {
      write_as<T, native>(block);
    } else if constexpr (native == Element::f32) {
      block.element == Element::f16 ? write_as<std::uint16_t, Element::f16>(block)
                                    : write_as<std::uint16_t, Element::bf16>(block);
    }
  }

 private:
  using Bits = typename L::Bits;
  static constexpr Element native = sizeof(T) == 4 ? Element::f32 : Element::f64;

  template <typename Stored>
  struct Packed {
    typedef Stored Type
        __attribute__((vector_size(sizeof(Stored) * L::count)));  // NOLINT(modernize-use-using)
  };

  // f16 has 13 fewer bits of fraction than f32, and an exponent bias that is less by 112.
  static constexpr unsigned f16_shift = 13;
  static constexpr std::uint32_t f16_rebias = 112U << 23U;

  template <Element Kind>
  static Vector widen(Bits stored) {
    if constexpr (Kind == Element::boolean) {
      return stored == 0 ? L::splat(L::hidden) : Vector{};
    } else if constexpr (Kind == Element::bf16) {
      return L::from_bits(stored << 16U);
    } else {
      const Bits size = (stored & 0x7FFFU) << f16_shift;
      // A subnormal is read with a leading one, which is then taken away.
      const Vector normal = L::from_bits(size + f16_rebias);
      const Vector subnormal = L::from_bits(size + f16_rebias + (1U << 23U)) - 0x1p-14F;
      const Vector finite = normal < 0x1p-14F ? subnormal : normal;
      const Vector any = normal >= 0x1p16F ? L::from_bits(size | 0x7F800000U) : finite;
      return L::from_bits(L::bits(any) | (stored & 0x8000U) << 16U);
    }
  }

  // Drops the low `count` bits, rounding to nearest even.
  static Bits round_off(Bits bits, unsigned count) {
    return (bits + ((1U << (count - 1)) - 1) + (bits >> count & 1U)) >> count;
  }

  template <Element Kind>
  static Bits narrow(Vector value) {
    const Bits bits = L::bits(value);
    const Bits size = bits & 0x7FFFFFFFU;
    if constexpr (Kind == Element::bf16) {
      return size > 0x7F800000U ? Bits{} + 0x7FC0U : round_off(bits, 16);
    } else {
      // Beside one half, floats are as far apart as f16's subnormals: the addition rounds.
      const Vector real = L::from_bits(size);
      const Bits subnormal = L::bits(real + 0.5F) - 0x3F000000U;
      const Bits finite = real < 0x1p-14F ? subnormal : round_off(size - f16_rebias, f16_shift);
      const Bits special = size > 0x7F800000U ? Bits{} + 0x7E00U : Bits{} + 0x7C00U;
      return (real < 0x1p16F ? finite : special) | (bits >> 16U & 0x8000U);
    }
  }

  template <typename Stored, Element Kind>
  void copy_as(const Strided block) {
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const Stored* source = reinterpret_cast<const Stored*>(block.data) + row * block.row_stride;
      for (std::int64_t column = 0; column < block.columns; column += L::count) {
        typename Packed<Stored>::Type stored;
        if (block.column_stride == 1 && column + L::count <= block.columns) {
          std::memcpy(&stored, source + column, sizeof stored);
        } else {
          Stored gathered[L::count] = {};
          for (std::int64_t lane = 0; lane < L::count && column + lane < block.columns; ++lane) {
            gathered[lane] = source[(column + lane) * block.column_stride];
          }
          std::memcpy(&stored, gathered, sizeof stored);
        }
        if constexpr (Kind == native) {
          L::store(room_ + row * side + column, stored);
        } else {
          // GCC widens by more than a factor of two a lane at a time.
          const auto halves = __builtin_convertvector(stored, typename Packed<std::uint16_t>::Type);
          L::store(room_ + row * side + column, widen<Kind>(__builtin_convertvector(halves, Bits)));
        }
      }
    }
  }

  template <typename Stored, Element Kind>
  void write_as(const Strided block) const {
    for (std::int64_t row = 0; row < block.rows; ++row) {
      Stored* target = reinterpret_cast<Stored*>(block.data) + row * block.row_stride;
      for (std::int64_t column = 0; column < block.columns; column += L::count) {
        typename Packed<Stored>::Type stored;
        if constexpr (Kind == native) {
          stored = L::load(room_ + row * side + column);
        } else {
          stored = __builtin_convertvector(narrow<Kind>(L::load(room_ + row * side + column)),
                                           decltype(stored));
        }
        if (block.column_stride == 1 && column + L::count <= block.columns) {
          std::memcpy(target + column, &stored, sizeof stored);
          continue;
        }
        Stored scattered[L::count];
        std::memcpy(scattered, &stored, sizeof stored);
        for (std::int64_t lane = 0; lane < L::count && column + lane < block.columns; ++lane) {
          target[(column + lane) * block.column_stride] = scattered[lane];
        }
      }
    }
  }

  alignas(64) T room_[side * side];
};

// The memory of one thread's attention. It lies on the stack, and starts as garbage.
template <typename Isa, typename T>
struct Scratch {
  static constexpr std::int64_t side = Staging<Isa, T>::side;
  static constexpr std::int64_t capacity = (32 << 10) / sizeof(T);

  Staging<Isa, T> staging;
  alignas(64) T scores[side * side];
  alignas(64) T queries[capacity];
  alignas(64) T sums[capacity];
};

}  // namespace hostjit::runtime::attention
