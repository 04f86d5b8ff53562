// What the runtime computes with, for `hostjit info`.
#pragma once

#include <string>

namespace hostjit::runtime {

// The library's version, build options and the kernels that it chose for this CPU.
std::string blas_description();

// Around `fork`: waits until no thread is inside BLAS, which has locks, and keeps them all out.
void pause_blas();
void resume_blas();

}  // namespace hostjit::runtime
