// Addresses that indices displace. A bad index ends the kernel before any access.
#pragma once

#include "jit/cpu/frame.hpp"

namespace hostjit::jit {

// The address of the first lane, displaced by those of the indices that are scalars.
llvm::Value* look_up(KernelFrame& frame, const kernel::Access& access,
                     std::span<const kernel::Lookup> lookups, const Carried& indices);

// Indices may also be vectors.
llvm::Value* load_looked_up(KernelFrame& frame, const kernel::Access& access,
                            std::span<const kernel::Lookup> lookups, const Carried& indices);

}  // namespace hostjit::jit
