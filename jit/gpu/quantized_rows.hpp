// The operations `quantize` and `quantized_lookup`, which give the bytes that the CPU gives.
#pragma once

#include "jit/gpu/written.hpp"

namespace hostjit::jit::gpu {

WrittenPlan plan_quantized_rows(const ir::Operation& operation);

}  // namespace hostjit::jit::gpu
