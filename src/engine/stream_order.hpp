// Puts work on a GPU in the order in which it was queued, whichever streams it goes to. On the CPU
// it does nothing. For one thread at a time.
#pragma once

#include <functional>

#include "hostjit/tensor.hpp"
#include "runtime/cuda/gpu.hpp"

namespace hostjit {

class StreamOrder {
 public:
  explicit StreamOrder(Device device);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  // Waits for all the work.
  ~StreamOrder();

  // What `work` queues on `stream`, even if it then throws, comes after all earlier work.
  void append(Stream stream, const std::function<void()>& work);

 private:
  const runtime::cuda::Gpu* gpu_ = nullptr;
  runtime::cuda::Owned end_;
};

}  // namespace hostjit
