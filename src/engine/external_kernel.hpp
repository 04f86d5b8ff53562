// An embedder's PTX kernel on a device, and how a `launch` passes it what the program declares.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "hostjit/external.hpp"
#include "ir/declaration.hpp"
#include "runtime/cuda/module.hpp"
#include "runtime/cuda/queue.hpp"

namespace hostjit {

class LoadedKernel {
 public:
  // Throws an `Error` if the driver refuses the PTX, or its parameters do not fit the declaration.
  LoadedKernel(runtime::cuda::Gpu& gpu, const ExternalKernel& kernel,
               const ir::Declaration& declaration);

  // `words` are as for `runtime::Caller::launch`. An empty grid runs nothing.
  void launch(runtime::cuda::Queue& queue, const std::int64_t* words);

 private:
  struct Slot {
    std::string name;
    bool is_real;
    int bits;  // as the PTX declares it
  };

  static std::int64_t narrowed(const Slot& slot, std::int64_t word);
  void allow_shared_bytes(unsigned bytes);

  std::vector<Slot> slots_;
  std::optional<runtime::cuda::Module> module_;
  runtime::cuda::Handle function_ = nullptr;
  std::mutex allowing_;
  unsigned allowed_shared_bytes_ = 0;
};

}  // namespace hostjit
