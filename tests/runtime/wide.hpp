// AVX-512's vectors and registers, on plain instructions, so that any machine tests that width.
#pragma once

namespace hostjit::runtime {

struct Wide {
  static constexpr int vector_bytes = 64;
  static constexpr int registers = 32;
};

}  // namespace hostjit::runtime
