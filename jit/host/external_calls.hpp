// Host code's requests to its caller: an embedder's functions and kernels, the other ranks, memory
// for results, and whether to go on.
#pragma once

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

// A `call` or `launch` that has been through `prepare-calls`.
void call_external(Emitter& emitter, const ir::Operation& operation);

// `rank`, `world_size`, or a collective that has been through `prepare-collectives`.
void call_on_ranks(Emitter& emitter, const ir::Operation& operation);

// The back edge of a loop. `count` is one more or one less each time, and is never zero in a loop
// that ends at once.
void poll_caller(Emitter& emitter, const ir::Operation& loop, llvm::Value* count);

// Before an operation: polls if the kernels since the last poll have done a millisecond of work.
void poll_after_long_work(Emitter& emitter, const ir::Operation& next);

// For an `alloc` that is returned whole, and once: its block, which may be the caller's own
// memory. Null for any other.
llvm::Value* result_block(Emitter& emitter, const ir::Operation& alloc, llvm::Value* bytes);

}  // namespace hostjit::jit::host
