// The one pool of queues.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/cuda/queue.hpp"

namespace hostjit::runtime::cuda {

struct KeepQueue {
  void operator()(Queue* queue) const noexcept;
};
// Goes back to the pool.
using LentQueue = std::unique_ptr<Queue, KeepQueue>;

// The most recently used one for this stream and allocator, or else a new one. Refuses a stream
// that is capturing. Needs a `Gpu::Scope`.
LentQueue take_queue(Gpu& gpu, Stream stream, const std::shared_ptr<Allocator>& allocator);

// Waits for the work of every call on the device that has ended. Needs a `Gpu::Scope`.
void wait_for_queues(const Gpu& gpu);

// Releases idle queues and the devices' spare memory, and returns the bytes of their workspaces.
std::int64_t release_queues();
void release_queues(const Allocator* allocator);

}  // namespace hostjit::runtime::cuda
