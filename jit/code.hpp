// Native code for one function that has been through the pipeline. No LLVM header shows here.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "hostjit/executable.hpp"
#include "hostjit/inspect.hpp"
#include "ir/function.hpp"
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
  std::vector<std::shared_ptr<const ir::Weight>> weights;  // in the order of the context's table
  std::vector<Failure> failures;
  std::size_t frame_words = 0;
  std::int64_t hoisted_bytes = 0;  // of allocas, which every call has on its stack
  std::int64_t kernel_count = 0;
  // By the ids of operations: the kernel that runs each, if one does.
  std::vector<std::string> kernel_names;
};

class LoadedObjects;

class Code {
 public:
  Code(const ir::Function& function, AllocaLowering alloca_lowering);
  ~Code();

  runtime::Entry entry() const { return entry_; }
  const Interface& interface() const { return interface_; }

 private:
  Interface interface_;
  std::unique_ptr<LoadedObjects> objects_;
  runtime::Entry entry_ = nullptr;
};

// The same code as text: the host function, then the kernels.
std::string emit(const ir::Function& function, AllocaLowering alloca_lowering, CodeFormat format);

struct HostDescription {
  std::string llvm_version;
  std::string cpu;
  std::string features;
};
HostDescription describe_host();

}  // namespace hostjit::jit
