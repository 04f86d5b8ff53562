// Host code for a GPU: it computes grids and argument blocks, and has the runtime launch them.
#pragma once

#include <functional>
#include <optional>

#include "jit/gpu/gpu_kernels.hpp"
#include "jit/host/emitter.hpp"
#include "jit/host/launch_sizes.hpp"

namespace hostjit::jit::host {

// In a function for a GPU, only an `alloca` is host memory.
bool is_on_device(const ir::Value& tensor);

class Launches {
 public:
  Launches(Emitter& emitter, GpuKernels& kernels, Interface& interface)
      : emitter_(emitter), kernels_(kernels), interface_(interface), sizes_(emitter) {}

  // For an operation with destinations.
  void compute(const ir::Operation& operation);

  // Copies one element to the host, waiting for the stream, and gives the copy's address.
  llvm::Value* read(DType dtype, llvm::Value* address);
  // `fill` is given host memory to write the element to.
  void write(DType dtype, llvm::Value* address, const std::function<void(llvm::Value*)>& fill);
  // What may have been done with the last matmul.
  const ir::Operation* epilogue() const { return epilogue_; }

 private:
  void multiply(const ir::Operation& matmul);
  llvm::Value* call_cublas(const ir::Operation& matmul, const analysis::Epilogue& epilogue);
  void launch_kernels(const ir::Operation& operation);
  // The first whose conditions hold, or else the last.
  void follow(const ir::Operation& operation, std::span<const GpuPlan> plans);
  llvm::Value* allows(const GpuPlan& plan);
  void launch(const ir::Operation& operation, const GpuLaunch& launch, std::int64_t code);
  std::int64_t add_kernel_failures(const ir::Operation& operation);
  // Runs `body` if `condition` holds, as it mostly does, and goes on at `next` in that case only.
  void branch(llvm::Value* condition, llvm::BasicBlock* next, const std::function<void()>& body);
  llvm::Value* launcher_field(std::size_t offset);
  void move_element(const char* symbol, DType dtype, llvm::Value* host, llvm::Value* device);

  Emitter& emitter_;
  GpuKernels& kernels_;
  Interface& interface_;
  LaunchSizes sizes_;
  const ir::Operation* epilogue_ = nullptr;
  std::size_t outcome_ = 0;
};

}  // namespace hostjit::jit::host
