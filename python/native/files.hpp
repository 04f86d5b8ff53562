// Saving and loading, with the metadata and the tensors that may go along with a program.
#pragma once

#include "argument.hpp"

namespace hostjit::python {

// Throws `ArgumentError`.
std::string path_from(nb::handle path);

void define_files(nb::module_& module);

}  // namespace hostjit::python
