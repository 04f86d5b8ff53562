// Host code for `argsort` on the CPU, which is a call into the runtime.
#pragma once

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

void call_argsort(Emitter& emitter, const ir::Operation& operation);

}  // namespace hostjit::jit::host
