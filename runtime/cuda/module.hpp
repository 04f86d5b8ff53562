// PTX that the driver has compiled, and its kernels.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/cuda/gpu.hpp"

namespace hostjit::runtime::cuda {

// A kernel whose one parameter is an array of words.
struct Kernel {
  Handle function;
  std::string name;
  std::size_t words;
};

class Module {
 public:
  // Both need a `Gpu::Scope`. A failure carries the driver's log.
  Module(Gpu& gpu, const std::string& ptx);
  Handle function(const std::string& name) const;

  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  // Waits for the work of every call that has returned, since unloading does not.
  ~Module();

 private:
  Gpu& gpu_;
  Handle module_ = nullptr;
};

}  // namespace hostjit::runtime::cuda
