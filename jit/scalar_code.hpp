// Element-wise operations on host scalars, with the same emitter that kernels use for elements.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "ir/function.hpp"

namespace hostjit::jit {

struct ScalarResult {
  llvm::Value* value;
  // An `i1` that is set on an integer division by zero, or null if it cannot fail.
  llvm::Value* failed;
};

// Operands and the result are `i64`, `double` or `i1`, as their types in the IR say. It adds no
// basic block.
ScalarResult emit_scalar_operation(llvm::IRBuilder<>& builder, const ir::Operation& operation,
                                   std::span<llvm::Value* const> operands);

// Reads one element as a scalar, and writes a scalar as one element, converting as `cast` does.
llvm::Value* emit_scalar_load(llvm::IRBuilder<>& builder, DType element, llvm::Value* address);
void emit_scalar_store(llvm::IRBuilder<>& builder, DType element, llvm::Value* address,
                       DType scalar, llvm::Value* value);

}  // namespace hostjit::jit
