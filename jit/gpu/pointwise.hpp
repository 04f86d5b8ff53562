// GPU kernels with no reduced axis.
#pragma once

#include "jit/gpu/points.hpp"

namespace hostjit::jit::gpu {

// Neighbouring threads take neighbouring items, and a thread's slots lie a whole grid apart.
void emit_elements(Points& points);

// A block takes a square of the last two axes. The tiled loads are read down it, and all else
// across it.
void emit_tiles(Points& points);

}  // namespace hostjit::jit::gpu
