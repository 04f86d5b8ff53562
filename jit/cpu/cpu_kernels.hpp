// Turns the computing operations of a function into CPU kernels in one LLVM module.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/function.hpp"

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace hostjit::jit {

// One word of a kernel's argument block: a tensor's data pointer or a scalar (an `i64`, the bits of
// an `f64`, or 0 or 1); a size; or the address of a packed weight.
using KernelArgument = std::variant<const ir::Value*, ir::Size, std::shared_ptr<const ir::Weight>>;

// How the host code runs an operation.
struct KernelCall {
  std::string symbol;  // a `runtime::Kernel`
  std::vector<KernelArgument> arguments;
  ir::Size items;  // may be zero when run
  ir::Size work_per_item;
  bool may_fail = false;
  // Writable words that must follow the arguments, of which the first is zero.
  std::int64_t scratch_words = 0;
};

class CpuKernels {
 public:
  CpuKernels(llvm::Module& module, const llvm::TargetMachine& machine);
  ~CpuKernels();

  // `operation` has destinations, and is `fused` or a lone kernel operation. Equal kernels are
  // emitted once, and each weight is packed once. A destination may be the very memory of an
  // operand that is read at the same indices; otherwise the two do not overlap.
  KernelCall add(const ir::Function& function, const ir::Operation& operation);

  // The number of distinct kernels.
  std::int64_t count() const;

  // Runs whatever IR passes the kernels need before code generation.
  void finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace hostjit::jit
