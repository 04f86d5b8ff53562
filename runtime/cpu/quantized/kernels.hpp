// The kernels for quantised matmuls: one template, with each processor's dot-product instruction.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/matmul/block.hpp"

namespace hostjit::runtime::matmul {

// The rows of one of AMX's registers.
inline constexpr std::int64_t matrix_rows = 16;

struct QuantizedKernel {
  std::string_view name;
  void (*multiply)(const Block& block);
  // Unless it is known to have run on hardware, it is compared with the portable one first.
  bool is_proven = true;
};

extern const QuantizedKernel portable_integers;
extern const QuantizedKernel portable_bf16;
extern const QuantizedKernel neon_integers;
extern const QuantizedKernel avx2_integers;
extern const QuantizedKernel avx2_whole;
extern const QuantizedKernel avx2_bf16;
extern const QuantizedKernel avx_vnni_integers;
extern const QuantizedKernel avx512_integers;
extern const QuantizedKernel avx512_bf16;
extern const QuantizedKernel vnni_integers;
extern const QuantizedKernel dot_bf16;
extern const QuantizedKernel amx_integers;
extern const QuantizedKernel amx_bf16;

// Those that this process can run within `isa`, from the portable one to the quickest.
std::vector<QuantizedKernel> kernels_for(Format format, Isa isa);
bool agrees_with_portable(const QuantizedKernel& kernel, Format format);
const QuantizedKernel& kernel_for(Format format);

}  // namespace hostjit::runtime::matmul
