// A thread's share of one reduction.
#pragma once

#include <vector>

#include "jit/gpu/thread.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::jit::gpu {

// Its state is one value of `dtype` and, for `argmax`, an `i64` position. It starts as `neutral`.
class Accumulator {
 public:
  Accumulator(Thread& thread, kernel::Reduction reduction, DType dtype);

  kernel::Reduction reduction() const { return reduction_; }
  DType dtype() const { return dtype_; }
  // Of each value of the state.
  std::vector<DType> dtypes() const;

  Carried neutral() const;
  Carried get() const;
  void set(const Carried& state) const;
  // The order of the two makes no difference, so threads that swap states end up with equal ones.
  void take(const Carried& state) const;

 private:
  Thread* thread_;
  kernel::Reduction reduction_;
  DType dtype_;
  std::vector<llvm::AllocaInst*> variables_;
};

}  // namespace hostjit::jit::gpu
