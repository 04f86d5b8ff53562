// The arithmetic of single elements. Every function takes LLVM scalars or vectors alike, so host
// scalars and kernels share one meaning. No input gives poison or a trap.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "base/element.hpp"
#include "ir/operations.hpp"

namespace hostjit::jit {

// In registers a `bool` is an `i1`, and in memory an `i8`. A half is its bits, an `i16`, in both.
llvm::Type* register_type(llvm::LLVMContext& context, DType dtype);
llvm::Type* memory_type(llvm::LLVMContext& context, DType dtype);
llvm::Value* from_memory(llvm::IRBuilder<>& builder, DType dtype, llvm::Value* value);
llvm::Value* to_memory(llvm::IRBuilder<>& builder, DType dtype, llvm::Value* value);

llvm::Value* emit_constant(llvm::IRBuilder<>& builder, DType dtype, Number value);

// Converts as `write_element` does. `converts_f16`: the CPU has instructions for it, as every GPU
// has; otherwise it is integer arithmetic, since compiled code cannot count on the compiler's
// support library.
llvm::Value* emit_cast(llvm::IRBuilder<>& builder, llvm::Value* value, DType from, DType to,
                       bool converts_f16 = false);

struct ElementOperation {
  ir::Opcode opcode;
  DType dtype;           // of the operands; only `where` and `copy` take 16-bit floats
  bool variant = false;  // of `gelu`, the tanh form; of `exp`, for operands that are not positive
};

// An integer division by zero gives some value: the caller checks the divisor.
llvm::Value* emit_element(llvm::IRBuilder<>& builder, const ElementOperation& operation,
                          std::span<llvm::Value* const> operands);

}  // namespace hostjit::jit
