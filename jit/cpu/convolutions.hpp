// Describes window operations to the runtime.
#pragma once

#include "kernel/kernel.hpp"

namespace hostjit::jit {

// The fields of a `runtime::Filters`, for a `pack_filters` or a window operation with a method.
std::vector<kernel::Argument> filter_words(const ir::Operation& operation);
// Those of a `runtime::Convolution`.
std::vector<kernel::Argument> convolution_words(const ir::Operation& operation,
                                                ir::Size epilogue_work);

}  // namespace hostjit::jit
