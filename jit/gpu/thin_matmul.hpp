// A matmul of few rows by one matrix, which is read once, in whatever form it has.
#pragma once

#include "jit/gpu/written.hpp"

namespace hostjit::jit::gpu {

// For a `matmul` or a `quantized_linear`. If cuBLAS cannot do it, the last plan has no condition.
std::vector<WrittenPlan> plan_thin_matmul(const ir::Operation& operation,
                                          const analysis::Epilogue& epilogue);

}  // namespace hostjit::jit::gpu
