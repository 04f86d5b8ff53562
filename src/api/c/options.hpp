// The C ABI's options for compiling, with the allocator and functions that they bring.
#pragma once

#include "hostjit/executable.hpp"
#include "hostjit/hostjit.h"

namespace hostjit::c {

Options read_compile_options(const hostjit_compile_options* options);

}  // namespace hostjit::c
