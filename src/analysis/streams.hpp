// Whether the iterations of a `stream_for` may overlap in time.
#pragma once

#include <span>

#include "analysis/aliases.hpp"

namespace hostjit::analysis {

// A `stream_for` is a `for` with no carried values and the attribute `streams`, so that every pass
// that is right for the one is right for the other.
bool is_stream_loop(const ir::Operation& operation);
// The outermost one that holds the operation, or null.
const ir::Operation* stream_loop_around(const ir::Operation& operation);

// Throws a `ProgramError` unless, in every `stream_for`, what one iteration writes no other
// touches. Whether arguments overlap is left to the call.
void verify_streams(const ir::Function& function);

// Whether the loop's iterations are apart whatever the arguments are, and it lies in no other such
// loop. If not, they run one after another.
bool can_overlap(const ir::Function& function, const Aliases& aliases, const ir::Operation& loop);

// The operations of the loop's body from the first to the last that hold an effect whose order
// shows outside the program. Iterations go through these in turn.
std::span<const ir::Operation* const> ordered_part(const ir::Function& function,
                                                   const ir::Operation& loop);

}  // namespace hostjit::analysis
