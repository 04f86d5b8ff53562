// Puts a kernel's axes in the order of memory, and merges those that every access walks as one.
#pragma once

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

// The order rests on a guess at symbolic strides. A wrong guess costs only speed.
void arrange_axes(const ir::Function& function, Kernel& kernel);

}  // namespace hostjit::kernel
