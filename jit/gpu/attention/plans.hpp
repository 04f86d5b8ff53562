// The ways to run an `attention` operation on a GPU.
#pragma once

#include "jit/gpu/written.hpp"

namespace hostjit::jit::gpu {

std::vector<WrittenPlan> plan_attention(const ir::Operation& operation);

}  // namespace hostjit::jit::gpu
