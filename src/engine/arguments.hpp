// The checks of a call's arguments that come before either engine: all but their sizes.
#pragma once

#include <span>

#include "hostjit/tensor.hpp"
#include "ir/function.hpp"

namespace hostjit {

// Throws an `ArgumentError` that names the argument.
void check_arguments(const ir::Function& function, std::span<const Datum> arguments,
                     Device device = {});

// Whether every tensor is row-major, and no `inout` one overlaps another.
bool are_dense(const ir::Function& function, std::span<const Datum> arguments);

}  // namespace hostjit
