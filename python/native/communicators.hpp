// Communicators as Python sees them: opaque, and made of an `MPI_Comm` or of a Python callable.
#pragma once

#include "argument.hpp"

namespace hostjit::python {

void define_communicators(nb::module_& module);

}  // namespace hostjit::python
