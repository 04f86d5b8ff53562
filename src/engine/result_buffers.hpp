// The tensors that a caller gives for a call's results. Compiled code makes a fresh result right in
// one (see `ActiveCall::result_buffer`); any other is copied there.
#pragma once

#include <span>
#include <vector>

#include "engine/copier.hpp"
#include "ir/function.hpp"

namespace hostjit {

// Checks all that the arguments decide, which have been checked themselves. Throws `ArgumentError`.
void check_result_buffers(const ir::Function& function, std::span<const Datum> arguments,
                          const CallOptions& options, Device device);

// Afterwards each result that has a buffer is that buffer. Throws `RunError` for a size that only
// the run could tell.
void deliver_results(const ir::Function& function, std::vector<Datum>& results,
                     const CallOptions& options, Copier& copier);

}  // namespace hostjit
