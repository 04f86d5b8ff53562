// The arithmetic on the state of a reduction.
#pragma once

#include "jit/common/control.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::jit {

// The state that changes no other, and two states put together.
Carried neutral_state(llvm::IRBuilder<>& builder, kernel::Reduction reduction, DType dtype);
Carried combine_states(llvm::IRBuilder<>& builder, kernel::Reduction reduction, DType dtype,
                       const Carried& state, const Carried& next);

}  // namespace hostjit::jit
