// Lowers a lane-0 region to a branch between barriers.
#pragma once

#include "jit/gpu/thread.hpp"
#include "kernel/lane0.hpp"

namespace hostjit::jit::gpu {

// The threads that a region is run for. Each group of a block has shared memory of its own.
struct Lane0Group {
  Thread::Scope scope;     // of the barriers
  std::int64_t max_count;  // in a block
  llvm::Value* number;
  llvm::Value* is_lane0;
  Carried scalars = {};  // the words for the region's
};

// A group's arguments and results, by their positions among the region's buffers.
class Lane0Memory {
 public:
  Lane0Memory(Thread& thread, const kernel::Lane0Region& region, const Lane0Group& group);

  llvm::Value* start(std::size_t buffer) const;
  llvm::Value* read(std::size_t buffer, llvm::Value* element) const;
  void write(std::size_t buffer, llvm::Value* element, llvm::Value* value) const;

 private:
  Thread& thread_;
  const kernel::Lane0Region& region_;
  kernel::SharedPlan plan_;
  llvm::Value* start_ = nullptr;
};

// All the threads of the scope come here. `fill` has them write the arguments. Afterwards they may
// read the results, until shared memory is claimed again.
Lane0Memory emit_lane0(Thread& thread, const kernel::Lane0Region& region, const Lane0Group& group,
                       llvm::function_ref<void(const Lane0Memory&)> fill);

// The number of rows; each transfer's address and strides; the scalars.
std::vector<kernel::Argument> words_of(const kernel::Lane0Kernel& kernel);
void emit_lane0_kernel(Thread& thread, const kernel::Lane0Kernel& kernel);

}  // namespace hostjit::jit::gpu
