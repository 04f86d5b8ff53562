// Moves elements between tensors of any dtype and strides, and whole vectors of `T`.
#pragma once

#include "runtime/cpu/vector/lanes.hpp"

namespace hostjit::runtime {

template <typename Isa, typename T>
class Elements {
  using L = Lanes<Isa, T>;
  using Vector = typename L::Vector;
  using Bits = typename L::Bits;

 public:
  static constexpr DType native = sizeof(T) == 4 ? DType::f32 : DType::f64;

  template <DType Kind>
  using Stored =
      std::conditional_t<Kind == native, T,
                         std::conditional_t<Kind == DType::boolean, std::uint8_t, std::uint16_t>>;

  // A `bool` becomes what it adds to a score of attention.
  template <DType Kind>
  [[gnu::always_inline]] static Vector load(const Stored<Kind>* address) {
    Packed<Stored<Kind>> stored;
    std::memcpy(&stored, address, sizeof stored);
    if constexpr (Kind == native) {
      return stored;
    } else if constexpr (Kind == DType::f16 && requires { &Isa::from_f16; }) {
      return Isa::from_f16(as_integers(stored));
    } else if constexpr (Kind == DType::bf16) {
      return widen<Kind>(load_u16(address));
    } else {
      // GCC widens by more than a factor of two a lane at a time.
      const auto halves = __builtin_convertvector(stored, Packed<std::uint16_t>);
      return widen<Kind>(__builtin_convertvector(halves, Bits));
    }
  }

  [[gnu::always_inline]] static Bits load_u16(const void* address) {
    Packed<std::uint16_t> stored;
    std::memcpy(&stored, address, sizeof stored);
    if constexpr (requires { &Isa::from_u16; }) {
      return __builtin_bit_cast(Bits, Isa::from_u16(as_integers(stored)));
    } else {
      return __builtin_convertvector(stored, Bits);
    }
  }

  // Rows are padded with zeros to whole vectors.
  static void copy_in(const Strided& block, T* rows, std::int64_t pitch) {
    if (block.dtype == native) {
      copy_in_as<native>(block, rows, pitch);
    } else if (block.dtype == DType::boolean) {
      copy_in_as<DType::boolean>(block, rows, pitch);
    } else if constexpr (native == DType::f32) {
      block.dtype == DType::f16 ? copy_in_as<DType::f16>(block, rows, pitch)
                                : copy_in_as<DType::bf16>(block, rows, pitch);
    }
  }

  static void copy_out(const T* rows, std::int64_t pitch, const Strided& block) {
    if (block.dtype == native) {
      copy_out_as<native>(rows, pitch, block);
    } else if constexpr (native == DType::f32) {
      block.dtype == DType::f16 ? copy_out_as<DType::f16>(rows, pitch, block)
                                : copy_out_as<DType::bf16>(rows, pitch, block);
    }
  }

 private:
  template <typename Element, int Count = L::count>
  struct VectorOf {
    // NOLINTNEXTLINE(modernize-use-using)
    typedef Element Type __attribute__((vector_size(sizeof(Element) * Count)));
  };
  template <typename Element>
  using Packed = typename VectorOf<Element>::Type;

  // As the intrinsics take them.
  template <typename Halves>
  static auto as_integers(Halves halves) {
    // NOLINTNEXTLINE(google-runtime-int)
    return __builtin_bit_cast(typename VectorOf<long long, L::count / 4>::Type, halves);
  }

  // f16 has 13 fewer bits of fraction than f32, and an exponent bias that is less by 112.
  static constexpr unsigned f16_shift = 13;
  static constexpr std::uint32_t f16_rebias = 112U << 23U;

  template <DType Kind>
  static Vector widen(Bits stored) {
    if constexpr (Kind == DType::boolean) {
      return stored == 0 ? L::splat(L::hidden) : Vector{};
    } else if constexpr (Kind == DType::bf16) {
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

  template <DType Kind>
  static Bits narrow(Vector value) {
    const Bits bits = L::bits(value);
    const Bits size = bits & 0x7FFFFFFFU;
    if constexpr (Kind == DType::bf16) {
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

  template <DType Kind>
  static void copy_in_as(const Strided block, T* rows, std::int64_t pitch) {
    const auto* data = reinterpret_cast<const Stored<Kind>*>(block.data);
    const bool transposes = block.row_stride == 1 && block.column_stride != 1;
    const std::int64_t whole_rows = transposes ? block.rows / L::count * L::count : 0;
    const std::int64_t whole_columns = block.columns / L::count * L::count;
    for (std::int64_t column = 0; column < whole_columns; column += L::count) {
      for (std::int64_t row = 0; row < whole_rows; row += L::count) {
        transpose<Kind>(data + row + column * block.column_stride, block.column_stride,
                        rows + row * pitch + column, pitch);
      }
    }
    for (std::int64_t row = whole_columns == block.columns ? whole_rows : 0; row < block.rows;
         ++row) {
      const Stored<Kind>* source = data + row * block.row_stride;
      std::int64_t column = row < whole_rows ? whole_columns : 0;
      for (; block.column_stride == 1 && column < whole_columns; column += L::count) {
        L::store(rows + row * pitch + column, load<Kind>(source + column));
      }
      for (; column < block.columns; column += L::count) {
        gather<Kind>(source + column * block.column_stride, block.column_stride,
                     std::min<std::int64_t>(L::count, block.columns - column),
                     rows + row * pitch + column);
      }
    }
  }

  template <DType Kind>
  static void transpose(const Stored<Kind>* columns, std::int64_t stride, T* rows,
                        std::int64_t pitch) {
    Vector square[L::count];
#pragma GCC unroll 16
    for (int column = 0; column < L::count; ++column) {
      square[column] = load<Kind>(columns + column * stride);
    }
    L::transpose(square);
#pragma GCC unroll 16
    for (int row = 0; row < L::count; ++row) {
      L::store(rows + row * pitch, square[row]);
    }
  }

  template <DType Kind>
  [[gnu::always_inline]] static void gather(const Stored<Kind>* source, std::int64_t stride,
                                            std::int64_t count, T* vector) {
    if constexpr (Kind == native) {
      L::store(vector, Vector{});
#pragma GCC unroll 16
      for (int lane = 0; lane < L::count; ++lane) {
        if (lane < count) {
          vector[lane] = source[lane * stride];
        }
      }
    } else {
      Stored<Kind> gathered[L::count] = {};
      for (std::int64_t lane = 0; lane < count; ++lane) {
        gathered[lane] = source[lane * stride];
      }
      L::store(vector, load<Kind>(gathered));
    }
  }

  template <DType Kind>
  static void copy_out_as(const T* rows, std::int64_t pitch, const Strided block) {
    for (std::int64_t row = 0; row < block.rows; ++row) {
      auto* target = reinterpret_cast<Stored<Kind>*>(block.data) + row * block.row_stride;
      for (std::int64_t column = 0; column < block.columns; column += L::count) {
        Packed<Stored<Kind>> stored;
        if constexpr (Kind == native) {
          stored = L::load(rows + row * pitch + column);
        } else {
          stored = __builtin_convertvector(narrow<Kind>(L::load(rows + row * pitch + column)),
                                           decltype(stored));
        }
        if (block.column_stride == 1 && column + L::count <= block.columns) {
          std::memcpy(target + column, &stored, sizeof stored);
          continue;
        }
        Stored<Kind> scattered[L::count];
        std::memcpy(scattered, &stored, sizeof stored);
        for (std::int64_t lane = 0; lane < L::count && column + lane < block.columns; ++lane) {
          target[(column + lane) * block.column_stride] = scattered[lane];
        }
      }
    }
  }
};

}  // namespace hostjit::runtime
