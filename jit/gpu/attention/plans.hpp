// The ways to run an `attention` operation on a GPU. Each is one launch of one kernel.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "jit/gpu/gpu_kernels.hpp"
#include "jit/gpu/thread.hpp"

namespace hostjit::jit::gpu {

// Its kernel's indices are wide.
struct AttentionPlan {
  GpuPlan plan;
  std::string key;  // equal for kernels that can share their code
  std::string summary;
  std::function<void(Thread&)> emit;
};

std::vector<AttentionPlan> plan_attention(const ir::Operation& operation);

}  // namespace hostjit::jit::gpu
