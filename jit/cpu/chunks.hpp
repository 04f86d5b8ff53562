// A reduction to one element, cut into chunks that threads can share. The sizes alone fix the
// chunks, and their states are combined in order, so the result does not depend on the threads.
#pragma once

#include "jit/common/control.hpp"
#include "jit/cpu/frame.hpp"

namespace hostjit::jit {

class Chunks {
 public:
  explicit Chunks(KernelFrame& frame);

  // The part of the outermost reduced axis that an item covers.
  LoopRange range(llvm::Value* item) const;
  // `state` has the scalars of all the kernel's reductions.
  void save(llvm::Value* item, const Carried& state);
  // Returns from the kernel unless this call ended the last chunk; then gives the state of them
  // all.
  Carried combine_if_last(llvm::function_ref<Carried(const Carried&, const Carried&)> combine);

 private:
  llvm::Value* place(llvm::Value* item, std::size_t part) const;
  Carried load(llvm::Value* item) const;

  KernelFrame& frame_;
  llvm::Value* count_ = nullptr;
  llvm::Value* length_ = nullptr;
  std::int64_t step_;
  std::vector<llvm::Type*> types_;
};

}  // namespace hostjit::jit
