// What the runtime computes with, for `hostjit info`.
#pragma once

#include <string>

namespace hostjit::runtime {

// The library's version, build options and the kernels that it chose for this CPU.
std::string blas_description();

// As many threads as OpenMP offers the calling thread.
int default_threads();

}  // namespace hostjit::runtime
