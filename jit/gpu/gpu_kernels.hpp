// Turns the computing operations of a function into GPU kernels, in one LLVM module for NVPTX.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "analysis/epilogue.hpp"
#include "ir/function.hpp"
#include "jit/gpu/table.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::jit {

// Every kernel has one parameter: its words, by value, as an array aligned to 8 bytes. They are
// `arguments`; then, if `uses_scratch`, the address of `runtime::cuda::scratch_bytes` of device
// memory, which holds anything at first and which the launches of one plan share; then, if
// `may_fail`, the address of a 32-bit status word and a code.
//
// A kernel that meets a bad index or a zero divisor skips the access or the division and, if the
// word is still zero, stores there the code plus the `runtime::KernelStatus`.
struct GpuLaunch {
  std::size_t kernel = 0;  // its position in `GpuKernels::names()`
  std::vector<kernel::Argument> arguments;
  // Grids and blocks have one dimension. No block is launched if this is zero. The host launches
  // at most 2^31 - 1, so a kernel that might be given more strides over its work.
  ir::Size blocks;
  int threads = 0;
  bool uses_scratch = false;
  bool may_fail = false;
  bool may_be_chained = false;
};

// One way to run an operation, and when the host code may choose it.
struct GpuPlan {
  // The data pointers of these tensors are multiples of these powers of two.
  std::vector<std::pair<const ir::Value*, std::int64_t>> aligned;
  // In each pair, the first is at most the second.
  std::vector<std::pair<ir::Size, ir::Size>> at_most;
  std::vector<GpuLaunch> launches;
};

class GpuKernels {
 public:
  // `architecture` is the compute capability, as in 90. The code is for the newest that LLVM knows
  // and the device can run. Throws a `ProgramError` if there is none.
  explicit GpuKernels(int architecture);
  ~GpuKernels();

  // As `CpuKernels::add`, but no group holds a matmul. The host code takes the first
  // plan whose conditions hold; the last has none. Throws a `ProgramError` at the operation's
  // place if it has no GPU lowering.
  std::vector<GpuPlan> add(const ir::Function& function, const ir::Operation& operation);

  // Likewise for a `matmul` and its epilogue. The plans may all have conditions, or there may be
  // none, if cuBLAS can do it.
  std::vector<GpuPlan> add_matmul(const ir::Function& function, const ir::Operation& matmul,
                                  const analysis::Epilogue& epilogue);

  // To be called for each launch that the host code makes, in the order of the text. Gives its
  // place in the table.
  std::size_t enter(const GpuLaunch& launch);
  // Something else is sure to run before the next launch.
  void interrupt();
  // Once all are entered.
  std::vector<GpuEntry> table();

  // The distinct kernels.
  const std::vector<std::string>& names() const;

  // Either ends the module.
  std::string ptx();
  std::string llvm_text();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace hostjit::jit
