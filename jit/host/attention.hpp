// The call of the runtime's attention on the CPU.
#pragma once

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

void call_attention(Emitter& emitter, const ir::Operation& operation);

}  // namespace hostjit::jit::host
