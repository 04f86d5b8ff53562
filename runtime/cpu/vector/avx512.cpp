// Attention with AVX-512.
#ifdef __x86_64__
#include "runtime/cpu/attention/head.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#endif

#include "runtime/cpu/attention/attend.hpp"

namespace hostjit::runtime::attention {

struct Avx512 {
  static constexpr int vector_bytes = 64;
};

void attend_with_avx512(const Head& head) { attend<Avx512>(head); }

}  // namespace hostjit::runtime::attention

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
