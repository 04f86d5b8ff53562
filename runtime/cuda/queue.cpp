#include "runtime/cuda/queue.hpp"

#include <atomic>
#include <cstring>
#include <thread>

#include "runtime/abi.hpp"

namespace hostjit::runtime::cuda {
namespace {

// A long loop starts the device this soon, and its graphs stay small.
constexpr std::size_t max_segment = 1024;
// A segment this long ends with a loop's trip, so the device works while the next is recorded.
constexpr std::size_t long_trip = 32;

// The chains' counter follows the scratch.
constexpr std::int64_t counter_bytes = 4;

std::uint64_t next_number() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

template <typename Number>
Number read_as(const void* host) {
  Number number{};
  std::memcpy(&number, host, sizeof(number));
  return number;
}

}  // namespace

// Device memory in the order of the queue's stream. Results keep it, and release from any thread.
class Queue::Memory : public Allocator {
 public:
  Memory(Queue& queue, std::shared_ptr<Allocator> embedders)
      : queue_(queue),
        gpu_(queue.gpu()),
        device_(gpu_.device()),
        stream_(queue.stream()),
        embedders_(std::move(embedders)) {}

  void* allocate(const Request& request) noexcept override {
    if (embedders_ != nullptr) {
      return embedders_->allocate(placed(request));
    }
    void* memory = nullptr;
    queue_.attempt(
        [&] { memory = gpu_.allocate(static_cast<std::int64_t>(request.bytes), stream_); });
    return memory;
  }

  void release(void* memory, const Request& request) noexcept override {
    if (caller == std::this_thread::get_id()) {
      // Recorded work may use it.
      queue_.attempt([&] { queue_.flush(); });
    }
    Request used = placed(request);
    if (retiring == std::this_thread::get_id()) {
      used.stream = gpu_.own_stream();
    }
    if (embedders_ != nullptr) {
      embedders_->release(memory, used);
    } else {
      gpu_.clean_up([&] { gpu_.free(memory, used.stream); });
    }
  }

  // The thread whose call has the queue.
  std::atomic<std::thread::id> caller;
  // The thread that is destroying the queue, whose stream may be long gone.
  std::atomic<std::thread::id> retiring;

 private:
  Request placed(const Request& request) const {
    return {request.bytes, request.alignment, device_, stream_};
  }

  Queue& queue_;  // only for `caller`
  const Gpu& gpu_;
  Device device_;
  Stream stream_;
  std::shared_ptr<Allocator> embedders_;
};

Queue::Queue(const Purpose& purpose, Stream stream, std::shared_ptr<Allocator> allocator)
    : purpose_(purpose),
      number_(next_number()),
      stream_(stream),
      finished_(gpu().new_event()),
      scratch_(gpu().allocate_lasting(scratch_bytes + counter_bytes)),
      embedders_(std::move(allocator)),
      memory_(std::make_shared<Memory>(*this, embedders_)),
      workspace_(std::make_unique<Workspace>(memory_)),
      segment_(static_cast<std::byte*>(scratch_.get()) + scratch_bytes) {
  driver().set_32(static_cast<std::byte*>(scratch_.get()) + scratch_bytes, 0, 1,
                  gpu().own_stream());
  driver().wait_for_stream(gpu().own_stream());
}

Queue::~Queue() {
  gpu().clean_up([&] { driver().wait_for_event(finished_.get()); });
  memory_->retiring = std::this_thread::get_id();
  workspace_.reset();
  memory_->retiring = std::thread::id();
}

std::int64_t Queue::idle_bytes() const {
  std::int64_t bytes = workspace_->idle_bytes();
  for (const Side& side : sides_) {
    bytes += side.queue->workspace_->idle_bytes();
  }
  return bytes;
}

void Queue::begin_call(std::span<const Kernel> table, Graphs* graphs, bool tf32) {
  memory_->caller = std::this_thread::get_id();
  table_ = table;
  counts_ = {};
  graphs_ = graphs;
  tf32_ = tf32;
  failure_ = nullptr;
}

Launcher Queue::launcher(std::int32_t* status, std::int64_t thin_rows) {
  return {scratch_.get(), status, this, thin_rows};
}

void Queue::fork(std::size_t count) {
  flush();
  if (forked_ == nullptr) {
    forked_ = gpu().new_event();
  }
  driver().record_event(forked_.get(), stream_);
  while (sides_.size() < count) {
    Owned stream = gpu().new_stream();
    auto queue = std::make_unique<Queue>(purpose_, stream.get(), embedders_);
    sides_.push_back({std::move(stream), std::move(queue)});
  }
  for (; sides_in_use_ < count; ++sides_in_use_) {
    driver().order_after(side(sides_in_use_).stream_, forked_.get(), 0);
    side(sides_in_use_).begin_call(table_, nullptr, tf32_);
  }
}

void Queue::join() noexcept {
  for (; sides_in_use_ > 0; --sides_in_use_) {
    Queue& other = side(sides_in_use_ - 1);
    other.end_call();
    counts_ = {counts_.launches + other.counts_.launches, counts_.waits + other.counts_.waits};
    failure_ = failure_ ? failure_ : other.failure_;
    if (!attempt([&] { driver().order_after(stream_, other.finished_.get(), 0); })) {
      gpu().clean_up([&] { other.wait(); });
    }
  }
}

void Queue::end_call() noexcept {
  attempt([&] { flush(); });
  const auto mark = [&] { driver().record_event(finished_.get(), stream_); };
  if (!attempt(mark)) {
    // The event may not stand for this call's work.
    gpu().clean_up([&] { driver().wait_for_stream(stream_); });
  }
  memory_->caller = std::thread::id();
  graphs_ = nullptr;
}

Blas& Queue::blas() { return blas_ ? *blas_ : blas_.emplace(gpu()); }

void Queue::launch(const Kernel& kernel, unsigned blocks, unsigned threads,
                   const std::int64_t* words) {
  // The table is in the order of the program's text, so only a loop goes back in it.
  if (segment_.size() >= long_trip && std::less_equal()(&kernel, latest_)) {
    flush();
  }
  latest_ = &kernel;
  segment_.add(kernel, blocks, threads, words);
  flush_if_due();
}

void Queue::multiply(const Gemm& gemm) {
  Blas& handles = blas();
  if (graphs_ == nullptr) {
    return handles.multiply(gemm, stream_for_launch());
  }
  segment_.add(gemm);
  flush_if_due();
}

bool Queue::multiply_with_epilogue(const Gemm& gemm) {
  const Blas::Support support = blas().support_for(gemm);
  if (support == Blas::Support::untried) {
    return blas().try_first(gemm, stream_for_launch());
  }
  if (support == Blas::Support::proved) {
    multiply(gemm);
  }
  return support == Blas::Support::proved;
}

void Queue::flush_if_due() {
  if (graphs_ == nullptr || segment_.size() >= max_segment) {
    flush();
  }
}

void Queue::flush() {
  if (segment_.size() == 0) {
    return;
  }
  counts_.launches += static_cast<std::int64_t>(segment_.size());
  latest_ = nullptr;
  // Nothing is issued twice, even after a failure.
  const std::unique_ptr<Segment, void (*)(Segment*)> clear(&segment_,
                                                           [](Segment* done) { done->clear(); });
  if (graphs_ != nullptr) {
    graphs_->issue(segment_, {gpu(), number_, stream_, blas_ ? &*blas_ : nullptr});
  } else {
    segment_.issue(0, stream_, nullptr);
  }
}

Stream Queue::stream_for_launch() {
  flush();
  ++counts_.launches;
  return stream_;
}

void Queue::wait() {
  flush();
  ++counts_.waits;
  driver().wait_for_stream(stream_);
}

std::int32_t hostjit_cuda_launch(Context* context, std::int64_t kernel, std::int64_t blocks,
                                 std::int64_t threads, const std::int64_t* words) {
  Queue& queue = *context->gpu.queue;
  const bool launched = queue.attempt([&] {
    queue.launch(queue.kernel(static_cast<std::size_t>(kernel)), static_cast<unsigned>(blocks),
                 static_cast<unsigned>(threads), words);
  });
  return launched ? 0 : 1;
}

std::int32_t hostjit_cuda_read(Context* context, void* host, const void* device,
                               std::int64_t bytes) {
  Queue& queue = *context->gpu.queue;
  const bool read = queue.attempt([&] {
    queue.flush();
    driver().download(host, device, static_cast<std::size_t>(bytes), queue.stream());
    queue.wait();
  });
  // What a failed kernel left must not steer the host.
  return read && (context->gpu.status == nullptr || *context->gpu.status == 0) ? 0 : 1;
}

// Unlike a copy from pageable memory, a fill is promised not to wait.
std::int32_t hostjit_cuda_write(Context* context, const void* host, void* device,
                                std::int64_t bytes) {
  Queue& queue = *context->gpu.queue;
  const bool written = queue.attempt([&] {
    queue.flush();
    if (bytes == 1) {
      driver().set_8(device, read_as<std::uint8_t>(host), 1, queue.stream());
    } else if (bytes == 2) {
      driver().set_16(device, read_as<std::uint16_t>(host), 1, queue.stream());
    }
    for (std::int64_t offset = 0; offset + 4 <= bytes; offset += 4) {
      driver().set_32(static_cast<std::byte*>(device) + offset,
                      read_as<std::uint32_t>(static_cast<const std::byte*>(host) + offset), 1,
                      queue.stream());
    }
  });
  return written ? 0 : 1;
}

}  // namespace hostjit::runtime::cuda
