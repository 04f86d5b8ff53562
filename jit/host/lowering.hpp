// Lowers a function that has been through the pipeline to the LLVM IR of its host code.
#pragma once

#include "jit/code.hpp"
#include "jit/cpu/cpu_kernels.hpp"
#include "jit/gpu/gpu_kernels.hpp"
#include "jit/session.hpp"

namespace hostjit::jit {

// A `runtime::Entry`. No symbol holds any of the user's text.
inline constexpr const char* entry_symbol = "hostjit_entry";

using Kernels = std::variant<CpuKernels*, GpuKernels*>;

// Returns the effort that the code deserves.
Effort lower_host_function(const ir::Function& function, AllocaLowering alloca_lowering,
                           llvm::Module& module, Kernels kernels, Interface& interface);

}  // namespace hostjit::jit
