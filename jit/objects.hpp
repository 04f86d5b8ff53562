// From LLVM modules to object files: out of the cache, or else on several threads.
#pragma once

#include <string>

#include "jit/cache.hpp"
#include "jit/session.hpp"

namespace hostjit::jit {

// The objects of the kernels, if there are any, then the host's. `threads` is as in `Options`, and
// changes no byte. The modules are of no use afterwards.
Outputs make_objects(llvm::Module& host, Effort host_effort, llvm::Module& kernels,
                     CodeGenerator& kernel_generator, int threads);

// All that the module says, for the key of a cache entry.
std::string bitcode_of(const llvm::Module& module);

}  // namespace hostjit::jit
