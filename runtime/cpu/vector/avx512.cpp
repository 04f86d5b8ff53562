// The vector code with AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#include "runtime/cpu/vector/routines.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#endif

#include "runtime/cpu/attention/attend.hpp"
#include "runtime/cpu/convolution/vectors.hpp"
#include "runtime/cpu/matmul/tiles.hpp"
#include "runtime/cpu/quantized/amx.hpp"
#include "runtime/cpu/quantized/rounding.hpp"

namespace hostjit::runtime {
namespace {

struct Avx512 {
  static constexpr int vector_bytes = 64;
  static constexpr int registers = 32;

  static auto from_f16(__m256i halves) { return _mm512_maskz_cvtph_ps(0xFFFF, halves); }
  static auto from_u16(__m256i halves) { return _mm512_maskz_cvtepu16_epi32(0xFFFF, halves); }
  static auto to_nearest(__m512 values) {
    return __v16si(_mm512_maskz_cvtps_epi32(0xFFFF, values));
  }
  static void store_bytes(__v16su codes, std::byte* place) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(place),
                     _mm512_maskz_cvtepi32_epi8(0xFFFF, __m512i(codes)));
  }
};

using Bits = Lanes<Avx512, float>::Bits;
using Integers = Lanes<Avx512, float>::Integers;

// As that of AVX2, with a mask in the place of `vpsignb`.
struct SignDot : matmul::TileOf<5, 4> {
  using Sum = Integers;
  struct Weights {
    __m512i sizes;
    __mmask64 is_negative;
  };
  struct Row {
    __m512i codes;
    __m512i negated;
  };

  static Weights weights(Bits codes) {
    const auto signs = __m512i(codes ^ 0x80808080U);
    return {_mm512_abs_epi8(signs), _mm512_movepi8_mask(signs)};
  }
  static Row row(Bits codes) {
    return {__m512i(codes), _mm512_sub_epi8(__m512i{}, __m512i(codes))};
  }
  static void add(Sum& sum, Weights weights, Row row) {
    const __m512i pairs = _mm512_maddubs_epi16(
        weights.sizes, _mm512_mask_blend_epi8(weights.is_negative, row.codes, row.negated));
    sum += Sum(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
  }
};

// These are in assembly, so that the rest of this file may not use their instructions.
struct VnniDot : matmul::TileOf<6, 4, true>, matmul::AsStored<Avx512> {
  using Sum = Integers;

  static void add(Sum& sum, Bits weights, Bits row) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(row));
  }
};

struct Bf16Dot : matmul::TileOf<6, 4>, matmul::AsStored<Avx512> {
  using Sum = Lanes<Avx512, float>::Vector;

  static void add(Sum& sum, Bits weights, Bits row) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(row));
  }
};

struct Amx {
  // Palette 1, with eight registers of 16 rows of 64 bytes.
  struct alignas(64) Configuration {
    std::uint8_t palette[16]{1};
    std::uint16_t row_bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
  };

  static void configure() {
    static constexpr Configuration configuration;
    asm volatile("ldtilecfg %0" : : "m"(configuration) : "memory");
  }
  static void release() { asm volatile("tilerelease" : : : "memory"); }
  template <int Register>
  static void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Register));
  }
  template <int Register>
  static void load(const std::byte* rows, std::int64_t pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(rows), "r"(pitch), "i"(Register)
                 : "memory");
  }
  template <int Register>
  static void store(void* rows) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(rows), "r"(Quantized::line), "i"(Register)
                 : "memory");
  }
  // The rows' codes are signed, and the panel's are not.
  template <bool IsBf16, int Sums, int Rows, int Panel>
  static void add() {
    if constexpr (IsBf16) {  // NOLINT(bugprone-branch-clone): it does not compare assembly
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Panel));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Panel));
    }
  }
};

}  // namespace

const Routines avx512_routines{attention::attend<Avx512>, matmul::multiply<Avx512>,
                               Rounding<Avx512>::round_row,
                               convolution::Vectors<Avx512>::routines()};

namespace matmul {
const QuantizedKernel avx512_integers{"AVX-512", QuantizedTiles<Avx512, SignDot>::multiply};
const QuantizedKernel vnni_integers{"AVX-512 VNNI", QuantizedTiles<Avx512, VnniDot>::multiply};
const QuantizedKernel amx_integers{"AMX", MatrixDot<Avx512, VnniDot, Amx>::multiply, false};
const QuantizedKernel avx512_bf16{"AVX-512",
                                  QuantizedTiles<Avx512, PairDot<Avx512, 5, 4>>::multiply};
const QuantizedKernel dot_bf16{"AVX-512 BF16", QuantizedTiles<Avx512, Bf16Dot>::multiply};
const QuantizedKernel amx_bf16{"AMX", MatrixDot<Avx512, Bf16Dot, Amx>::multiply, false};
}  // namespace matmul

}  // namespace hostjit::runtime

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
