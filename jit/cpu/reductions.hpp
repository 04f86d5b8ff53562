// The accumulators of a `reduce` node.
#pragma once

#include "jit/common/control.hpp"
#include "jit/cpu/frame.hpp"

namespace hostjit::jit {

// The state of a reduction has one value for each of its operands, in every lane.
class Reducer {
 public:
  Reducer(KernelFrame& frame, const kernel::Node& node);

  std::size_t state_size() const { return node_.operands.size(); }
  Carried start() const;
  Carried take(const Carried& state, Carried operands) const;
  // If the lanes ran along a reduced axis, it combines them.
  Carried fold_lanes(Carried state) const;
  Carried combine(const Carried& state, const Carried& next) const;
  // The node's value, from a state whose lanes are folded.
  llvm::Value* finish(const Carried& state) const;

 private:
  KernelFrame& frame_;
  const kernel::Node& node_;
  DType given_;  // the first operand's dtype
  DType dtype_;  // what it is accumulated in
};

}  // namespace hostjit::jit
