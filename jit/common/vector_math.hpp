// The functions of floats that no instruction computes. They are hostjit's own code, for scalars
// and vectors, on the CPU and the GPU alike, within the bounds that docs/kernels.md states. Only a
// single f64 on the CPU goes to the C library, so that host scalars give what Python's do.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/operations.hpp"

namespace hostjit::jit {

struct MathFunction {
  ir::Opcode opcode;
  bool variant = false;  // of `gelu`, the tanh form; of `exp`, for operands that are not positive
};

// `y` counts only for `pow`, `fmod` and `atan2`. `sin`, `cos` and `fmod` add basic blocks.
llvm::Value* emit_math(llvm::IRBuilder<>& builder, MathFunction function, llvm::Value* x,
                       llvm::Value* y);

// Whether the module's triple is NVPTX.
bool targets_gpu(const llvm::IRBuilder<>& builder);

}  // namespace hostjit::jit
