// What a compiled function keeps on a GPU, and the GPU's side of one call.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hostjit/executable.hpp"
#include "jit/code.hpp"
#include "runtime/cuda/queues.hpp"
#include "runtime/cuda/status_words.hpp"

namespace hostjit {

// Throws a `ProgramError` that says why the device cannot be used.
runtime::cuda::Gpu& open_gpu(Device device);

// A copy of a row-major tensor that is on a GPU. It comes to the host only if something reads it
// there.
std::shared_ptr<ir::Weight> weight_on_gpu(const Tensor& tensor, const std::string& name);

class GpuFunction {
 public:
  // Loads the kernels and copies the weights. `interface` must outlive it.
  GpuFunction(runtime::cuda::Gpu& gpu, const jit::Interface& interface,
              std::shared_ptr<const ir::Source> source, const CudaOptions& options);
  GpuFunction(const GpuFunction&) = delete;
  GpuFunction& operator=(const GpuFunction&) = delete;
  // Waits for its calls, and warns of a failure that nobody has been told of.
  ~GpuFunction();

  runtime::cuda::Gpu& gpu() const { return gpu_; }
  // In the order of the interface's.
  std::vector<void*> weight_addresses() const;
  // Throws for an earlier call of this thread whose kernels have failed.
  void check_calls(bool wait);

 private:
  friend class GpuCall;

  std::string explain(std::int32_t code, std::string_view prefix = {}) const;

  runtime::cuda::Gpu& gpu_;
  const jit::Interface& interface_;
  std::shared_ptr<const ir::Source> source_;
  CudaOptions options_;
  std::vector<std::shared_ptr<void>> weights_;
  runtime::cuda::StatusWords status_words_;
  // Graphs go before the module whose kernels they launch.
  std::optional<runtime::cuda::Module> module_;
  std::vector<runtime::cuda::Kernel> table_;
  runtime::cuda::Graphs graphs_;
};

class GpuCall {
 public:
  GpuCall(GpuFunction& function, const Options& options, Stream stream);
  GpuCall(const GpuCall&) = delete;
  GpuCall& operator=(const GpuCall&) = delete;
  ~GpuCall();

  runtime::cuda::Queue& queue() const { return *queue_; }
  const runtime::cuda::Launcher& launcher() const { return launcher_; }

  // Once the compiled code has succeeded: issues what is left, and waits for it if asked to or if
  // the options say so.
  void finish(bool wait);
  // Once it has failed. Throws the failure of a kernel before it, if there was one; otherwise gives
  // what the driver or cuBLAS said, if anything, to follow the message.
  std::string cause_of(const jit::Failure& failure);

 private:
  void throw_if_a_kernel_failed() const;

  GpuFunction& function_;
  runtime::cuda::Gpu::Scope scope_;
  runtime::cuda::LentQueue queue_;
  std::optional<runtime::cuda::StatusWords::Word> status_;
  runtime::cuda::Launcher launcher_;
  bool waited_ = false;
  bool ended_ = false;
};

}  // namespace hostjit
