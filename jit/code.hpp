// Native code for one function that has been through the pipeline. No LLVM header shows here.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hostjit/executable.hpp"
#include "hostjit/inspect.hpp"
#include "ir/function.hpp"
#include "jit/gpu/table.hpp"
#include "runtime/abi.hpp"

namespace hostjit::jit {

// A way in which compiled code can fail. The entry point returns its position, counted from 1.
struct Failure {
  enum class Kind : std::uint8_t { arguments, run, memory };

  Kind kind;
  ir::Location location;
  std::string message;  // a format, given the two details of the context
};

// What a caller must know about the code.
struct Interface {
  // A weight, and the dimension that is cut into panels if it is read packed.
  using Constant = std::pair<std::shared_ptr<const ir::Weight>, std::optional<int>>;
  // In the order of the context's table. `Code` takes the constants, and gives their tensors.
  std::vector<Constant> constants;
  std::vector<Tensor> weights;
  std::vector<Failure> failures;
  bool is_observed = false;  // it shows each step to the caller's `Observer`
  std::size_t frame_words = 0;
  std::int64_t hoisted_bytes = 0;  // of allocas, which every call has on its stack
  std::int64_t kernel_count = 0;
  // By the ids of operations: the kernel that runs each, if one does.
  std::vector<std::string> kernel_names;

  // The rest is for a GPU.
  std::string ptx;
  std::vector<GpuEntry> gpu_kernels;
  bool has_matmuls = false;
  // What a status word reports. It holds four times a position here, plus a `KernelStatus`; a bad
  // index is the failure at that position, and a zero divisor the next.
  std::vector<Failure> kernel_failures;
};

class LoadedObjects;

class Code {
 public:
  // `gpu_architecture` is a compute capability, as in 90, or zero for the CPU.
  Code(const ir::Function& function, AllocaLowering alloca_lowering, int gpu_architecture = 0,
       int threads = 0, bool is_observed = false);
  ~Code();

  runtime::Entry entry() const { return entry_; }
  // One of `interface().kernel_names`, on a CPU.
  runtime::Kernel kernel(const std::string& name) const;
  const Interface& interface() const { return interface_; }

 private:
  Interface interface_;
  std::unique_ptr<LoadedObjects> objects_;
  runtime::Entry entry_ = nullptr;
};

// The same code as text: the host function, then the kernels.
std::string emit(const ir::Function& function, AllocaLowering alloca_lowering, CodeFormat format,
                 int gpu_architecture = 0);

struct HostDescription {
  std::string llvm_version;
  std::string cpu;
  std::string features;
};
HostDescription describe_host();

}  // namespace hostjit::jit
