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
  // The chain that can run it, and where that has its number of blocks and then its words. A
  // chain's first word is the address of a counter, which is zero between launches.
  const Kernel* chain = nullptr;
  std::size_t place = 0;
  bool is_head = false;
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
