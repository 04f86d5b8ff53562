// All that the runtime asks of BLAS.
#pragma once

#include <functional>
#include <string>

#include "runtime/cpu/matmul/block.hpp"

namespace hostjit::runtime {

// On the calling thread, which waits while too many others are in BLAS. False, with nothing done,
// if CBLAS cannot express the strides, BLAS can get no work buffer, or the process is exiting.
bool multiply_with_blas(const matmul::Block& block, std::int64_t row_stride);

// The same for other calls of the library, which must not throw.
bool with_blas(const std::function<void()>& calls);

// The library's version, build options and the kernels that it chose for this CPU.
std::string blas_description();

// Around `fork`: waits until no thread is inside BLAS, which has locks, and keeps them all out.
void pause_blas();
void resume_blas();

}  // namespace hostjit::runtime
