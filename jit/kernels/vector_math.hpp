// The transcendental functions of the CPU. Those of f32 are inline code for scalars and vectors
// alike, within the bounds that docs/kernels.md states. The rest call the C library, on scalars.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/operations.hpp"

namespace hostjit::jit {

// `exp`, `log`, `tanh`, `erf`, `sigmoid`, `gelu`, `sin` or `cos`. Only the last two, and only for
// f32, add basic blocks.
llvm::Value* emit_transcendental(llvm::IRBuilder<>& builder, ir::Opcode opcode, bool approximate,
                                 llvm::Value* value);

llvm::Value* emit_power(llvm::IRBuilder<>& builder, llvm::Value* base, llvm::Value* exponent);

}  // namespace hostjit::jit
