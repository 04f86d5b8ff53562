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
#include "runtime/cpu/matmul/tiles.hpp"

namespace hostjit::runtime {
namespace {

struct Avx512 {
  static constexpr int vector_bytes = 64;
  static constexpr int registers = 32;

  static auto from_f16(__m256i halves) { return _mm512_maskz_cvtph_ps(0xFFFF, halves); }
  static auto from_u16(__m256i halves) { return _mm512_maskz_cvtepu16_epi32(0xFFFF, halves); }
};

}  // namespace

const Routines avx512_routines{attention::attend<Avx512>, matmul::multiply<Avx512>};

}  // namespace hostjit::runtime

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
