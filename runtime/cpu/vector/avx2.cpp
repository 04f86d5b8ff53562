// The vector code with AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "runtime/cpu/vector/routines.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "runtime/cpu/attention/attend.hpp"
#include "runtime/cpu/convolution/vectors.hpp"
#include "runtime/cpu/matmul/tiles.hpp"
#include "runtime/cpu/quantized/rounding.hpp"
#include "runtime/cpu/quantized/tiles.hpp"

namespace hostjit::runtime {
namespace {

struct Avx2 {
  static constexpr int vector_bytes = 32;
  static constexpr int registers = 16;

  static auto from_f16(__m128i halves) { return _mm256_cvtph_ps(halves); }
  static auto from_u16(__m128i halves) { return _mm256_cvtepu16_epi32(halves); }
  static auto to_nearest(__m256 values) { return __v8si(_mm256_cvtps_epi32(values)); }
  static void store_bytes(__v8su codes, std::byte* place) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(codes)),
                                           _mm256_extracti128_si256(__m256i(codes), 1));
    _mm_storeu_si64(place, _mm_packs_epi16(shorts, shorts));
  }
};

using Bits = Lanes<Avx2, float>::Bits;

// `vpmaddubsw` saturates pairs of products to 16 bits. Sizes of at most 128 times codes of at most
// 127 never do, so a weight gives its sign to the row's code.
struct SignDot : matmul::TileOf<4, 1>, matmul::AsStored<Avx2> {
  using Sum = Lanes<Avx2, float>::Integers;
  struct Weights {
    __m256i sizes;
    __m256i signs;
  };

  static Weights weights(Bits codes) {
    const auto signs = __m256i(codes ^ 0x80808080U);
    return {_mm256_abs_epi8(signs), signs};
  }
  static void add(Sum& sum, Weights weights, Bits row) {
    const __m256i pairs =
        _mm256_maddubs_epi16(weights.sizes, _mm256_sign_epi8(__m256i(row), weights.signs));
    sum += Sum(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};

// The other way round, for rows that hold -128.
struct RowSignDot : matmul::TileOf<4, 1> {
  using Sum = Lanes<Avx2, float>::Integers;
  using Bits = Lanes<Avx2, float>::Bits;

  static Bits weights(Bits codes) { return codes ^ 0x80808080U; }
  static SignDot::Weights row(Bits codes) {
    return {_mm256_abs_epi8(__m256i(codes)), __m256i(codes)};
  }
  static void add(Sum& sum, Bits signed_codes, SignDot::Weights sizes_and_signs) {
    SignDot::add(sum, sizes_and_signs, signed_codes);
  }
};

// In assembly, so that the rest of this file may not use the instruction.
struct VnniDot : matmul::TileOf<6, 1, true>, matmul::AsStored<Avx2> {
  using Sum = Lanes<Avx2, float>::Integers;

  static void add(Sum& sum, Bits weights, Bits row) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(row));
  }
};

}  // namespace

const Routines avx2_routines{attention::attend<Avx2>, matmul::multiply<Avx2>,
                             Rounding<Avx2>::round_row, convolution::Vectors<Avx2>::routines()};

namespace matmul {
const QuantizedKernel avx2_integers{"AVX2", QuantizedTiles<Avx2, SignDot>::multiply};
const QuantizedKernel avx2_whole{"AVX2", QuantizedTiles<Avx2, RowSignDot>::multiply};
const QuantizedKernel avx_vnni_integers{"AVX-VNNI", QuantizedTiles<Avx2, VnniDot>::multiply};
const QuantizedKernel avx2_bf16{"AVX2", QuantizedTiles<Avx2, PairDot<Avx2, 4, 1>>::multiply};
}  // namespace matmul

}  // namespace hostjit::runtime

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
