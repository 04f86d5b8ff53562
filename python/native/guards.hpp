// What a trace of `hostjit.jit` took from Python, to be compared again at each call.
#pragma once

#include "argument.hpp"

namespace hostjit::python {

void define_guards(nb::module_& module);

}  // namespace hostjit::python
