// Turns the computing operations of a function into CPU kernels in one LLVM module.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernel/cpu_schedule.hpp"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace hostjit::jit {

// How the host code runs an operation.
struct KernelCall {
  std::string symbol;  // a `runtime::Kernel`; for a matmul an `Epilogue`, or empty if it needs none
  std::vector<kernel::Argument>
      arguments;   // for a matmul, a `runtime::Matmul` or `Convolution`, and all that follows it
  ir::Size items;  // may be zero when run
  ir::Size work_per_item;
  bool may_fail = false;
  // Writable words that must follow the arguments, of which the first is zero.
  std::int64_t scratch_words = 0;
  // Unless empty, the function of the runtime that makes the sums, and calls the epilogue.
  std::string_view routine = {};
};

class CpuKernels {
 public:
  CpuKernels(llvm::Module& module, const llvm::TargetMachine& machine);

  // `operation` has destinations, and is `fused` or a lone kernel operation. Equal kernels are
  // emitted once. A destination may be the very memory of an operand that is read at the same
  // indices; otherwise the two do not overlap.
  KernelCall add(const ir::Function& function, const ir::Operation& operation);

  // The number of distinct kernels.
  std::int64_t count() const { return std::ssize(symbols_); }

 private:
  KernelCall add(const kernel::Kernel& kernel);

  llvm::Module& module_;
  kernel::CpuTarget target_;
  std::unordered_map<std::string, std::string> symbols_;  // by structure
};

}  // namespace hostjit::jit
