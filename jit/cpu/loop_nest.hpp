// Writes the body of a CPU kernel: the loops of its schedule, with each node in the outermost one
// that has all it needs.
#pragma once

#include "jit/cpu/frame.hpp"

namespace hostjit::jit {

void emit_loop_nest(KernelFrame& frame);

}  // namespace hostjit::jit
