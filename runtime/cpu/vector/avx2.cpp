// Attention with AVX2.
#ifdef __x86_64__
#include "runtime/cpu/attention/head.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "runtime/cpu/attention/attend.hpp"

namespace hostjit::runtime::attention {

struct Avx2 {
  static constexpr int vector_bytes = 32;
};

void attend_with_avx2(const Head& head) { attend<Avx2>(head); }

}  // namespace hostjit::runtime::attention

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
