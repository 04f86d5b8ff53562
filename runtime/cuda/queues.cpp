#include "runtime/cuda/queues.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

namespace hostjit::runtime::cuda {
namespace {

using Queues = std::vector<std::unique_ptr<Queue>>;

constexpr std::size_t max_idle_queues = 32;

struct Pool {
  std::mutex mutex;
  Queues idle;  // the longest idle first
  // The events of all queues, the lent ones too.
  std::vector<std::pair<const Gpu*, std::weak_ptr<void>>> events;
};

// Never destroyed: the driver may have shut down by then.
Pool& pool() {
  static Pool& instance = *new Pool;
  return instance;
}

// They are destroyed outside the lock, since that waits, and calls the embedder's allocator.
template <typename Predicate>
std::int64_t release_if(const Predicate& unwanted) {
  if (is_forked()) {
    return 0;
  }
  Queues released;
  std::int64_t bytes = 0;
  const std::scoped_lock lock(pool().mutex);
  for (std::unique_ptr<Queue>& queue : pool().idle) {
    if (unwanted(*queue)) {
      bytes += queue->idle_bytes();
      released.push_back(std::move(queue));
    }
  }
  std::erase(pool().idle, nullptr);
  return bytes;
}

}  // namespace

void KeepQueue::operator()(Queue* queue) const noexcept {
  std::unique_ptr<Queue> oldest;
  const std::scoped_lock lock(pool().mutex);
  Queues& idle = pool().idle;
  if (idle.size() == max_idle_queues) {
    oldest = std::move(idle.front());
    idle.erase(idle.begin());
  }
  idle.emplace_back(queue);
}

LentQueue take_queue(Gpu& gpu, Stream stream, const std::shared_ptr<Allocator>& allocator) {
  // The caller's graph would keep the addresses of an arena that later calls reuse or free.
  if (is_capturing(stream)) {
    throw RunError(
        "hostjit cannot be called on a stream that is capturing a CUDA graph; call it outside the "
        "capture, where it makes graphs of its own");
  }
  gpu.free_deferred(stream);
  unsigned long long stream_id = 0;
  driver().stream_id(stream, &stream_id);
  const Queue::Purpose purpose{&gpu, stream_id, allocator.get()};
  {
    const std::scoped_lock lock(pool().mutex);
    Queues& idle = pool().idle;
    idle.reserve(max_idle_queues);
    const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](const auto& each) {
      return each->purpose() == purpose && each->stream() == stream;
    });
    if (found != idle.rend()) {
      LentQueue queue(found->release());
      idle.erase(std::next(found).base());
      return queue;
    }
  }
  auto queue = std::make_unique<Queue>(purpose, stream, allocator);
  const std::scoped_lock lock(pool().mutex);
  std::erase_if(pool().events, [](const auto& each) { return each.second.expired(); });
  pool().events.emplace_back(&gpu, queue->finished());
  return LentQueue(queue.release());
}

void wait_for_queues(const Gpu& gpu) {
  std::unique_lock lock(pool().mutex);
  const auto events = pool().events;
  lock.unlock();
  for (const auto& [owner, weak] : events) {
    if (const std::shared_ptr<void> event = owner == &gpu ? weak.lock() : nullptr) {
      driver().wait_for_event(event.get());
    }
  }
}

std::int64_t release_queues() {
  const std::int64_t bytes = release_if([](const Queue&) { return true; });
  for (const Gpu* gpu : Gpu::in_use()) {
    gpu->clean_up([&] { gpu->trim(); });
  }
  return bytes;
}

void release_queues(const Allocator* allocator) {
  release_if([&](const Queue& queue) { return queue.purpose().allocator == allocator; });
}

}  // namespace hostjit::runtime::cuda
