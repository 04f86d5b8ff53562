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
#include "runtime/cpu/matmul/tiles.hpp"

namespace hostjit::runtime {
namespace {

struct Avx2 {
  static constexpr int vector_bytes = 32;
  static constexpr int registers = 16;

  static auto from_f16(__m128i halves) { return _mm256_cvtph_ps(halves); }
  static auto from_u16(__m128i halves) { return _mm256_cvtepu16_epi32(halves); }
};

}  // namespace

const Routines avx2_routines{attention::attend<Avx2>, matmul::multiply<Avx2>};

}  // namespace hostjit::runtime

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
