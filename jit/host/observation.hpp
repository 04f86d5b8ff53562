// Host code that shows each step of a call to the caller, for checking and profiling.
#pragma once

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

// Both do nothing for an operation that `analysis::observed_tensors` has no tensor for.
void observe_start(Emitter& emitter, const ir::Operation& operation);
void observe_end(Emitter& emitter, const ir::Operation& operation);

}  // namespace hostjit::jit::host
