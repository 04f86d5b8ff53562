// The runtime's vector code. It is written once, and compiled for each instruction set.
#pragma once

#include "runtime/cpu/attention/head.hpp"
#include "runtime/cpu/convolution/pieces.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/quantized/kernels.hpp"

namespace hostjit::runtime {

struct Routines {
  void (*attend)(const attention::Head& head);
  void (*multiply)(const matmul::Block& block);
  void (*round_row)(const Quantized& layout, const float* row, std::byte* bytes);
  convolution::Routines convolution;
};

extern const Routines baseline_routines;
extern const Routines avx2_routines;
extern const Routines avx512_routines;

inline const Routines& routines_for([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa >= Isa::avx2) {
    return isa >= Isa::avx512 ? avx512_routines : avx2_routines;
  }
#endif
  return baseline_routines;
}

}  // namespace hostjit::runtime
