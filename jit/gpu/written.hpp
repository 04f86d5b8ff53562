// Kernels that are written for one operation, and not scheduled from the kernel IR.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "jit/gpu/gpu_kernels.hpp"
#include "jit/gpu/thread.hpp"

namespace hostjit::jit::gpu {

// What a kernel can be in a chain. One that can be either has `chain_threads` threads.
enum class Role : std::uint8_t { none, head, step };

// Constants become part of the code, and other sizes become words.
class Words {
 public:
  void add(ir::Size size);
  void add(const ir::Value* tensor);  // may be null
  void add(std::span<const ir::Size> sizes);

  // A size as an index, or a tensor's address.
  llvm::Value* value_of(Thread& thread, const kernel::Argument& argument) const;
  Carried values_of(Thread& thread, std::span<const ir::Size> sizes) const;

  std::vector<kernel::Argument> arguments;
  std::string key;

 private:
  std::size_t slot(const kernel::Argument& argument);
};

// Its indices are wide, and its grid strides over the blocks.
struct WrittenKernel {
  std::string summary;
  std::string settings;  // all that decides the code, beside the summary and the words
  Words words;
  ir::Size blocks;  // among the words
  int threads;
  Role role;
  std::function<void(Thread&, const Words&, llvm::Value* block)> emit;
  bool uses_scratch = false;
  bool may_fail = false;
};

struct WrittenPlan {
  GpuPlan conditions;
  std::vector<WrittenKernel> kernels;
};

}  // namespace hostjit::jit::gpu
