// All that one call holds on a GPU. A queue serves one stream for good, so the next call may take
// it at once: the stream orders its work behind that of the last.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/cuda/abi.hpp"
#include "runtime/cuda/graphs.hpp"
#include "runtime/workspace.hpp"

namespace hostjit::runtime::cuda {

// Of a call. A launch is a kernel or a library call, inside a graph or not.
struct Counts {
  std::int64_t launches = 0;
  std::int64_t waits = 0;
};

// All but the destructor need a `Gpu::Scope`.
class Queue {
 public:
  // What a call needs its queue to be for.
  struct Purpose {
    Gpu* gpu;
    std::uint64_t stream_id;  // unlike a handle, never used again
    const Allocator* allocator;

    friend bool operator==(const Purpose&, const Purpose&) = default;
  };

  // A null allocator stands for the device's pool.
  Queue(const Purpose& purpose, Stream stream, std::shared_ptr<Allocator> allocator);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  // Waits for the work of its calls.
  ~Queue();

  const Purpose& purpose() const { return purpose_; }
  Gpu& gpu() const { return *purpose_.gpu; }
  Stream stream() const { return stream_; }
  Workspace& workspace() { return *workspace_; }
  std::int64_t idle_bytes() const;
  // Follows the work of every call that has ended.
  const std::shared_ptr<void>& finished() const { return finished_; }

  // With null `graphs`, work is issued as it comes.
  void begin_call(std::span<const Kernel> table, Graphs* graphs, bool tf32);
  void end_call() noexcept;

  // For a `stream_for`: makes that many side queues, on streams of their own, follow this one; and
  // this one follow them, and take on their failure. Their work is issued as it comes.
  void fork(std::size_t count);
  Queue& side(std::size_t number) const { return *sides_[number].queue; }
  void join() noexcept;
  Launcher launcher(std::int32_t* status, std::int64_t thin_rows);
  const Kernel& kernel(std::size_t place) const { return table_[place]; }
  const Counts& counts() const { return counts_; }

  bool allows_tf32() const { return tf32_; }
  Blas& blas();
  void launch(const Kernel& kernel, unsigned blocks, unsigned threads, const std::int64_t* words);
  void multiply(const Gemm& gemm);
  // Does nothing, and says so, if cuBLASLt has no kernel for it.
  bool multiply_with_epilogue(const Gemm& gemm);
  // Issues what has been recorded. It must come before any other use of the stream.
  void flush();
  // Flushes, and gives the stream for one launch that is not recorded.
  Stream stream_for_launch();
  void wait();

  // Runs work for compiled code, which no exception may cross. The first failure is kept.
  template <typename Work>
  bool attempt(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      failure_ = failure_ ? failure_ : std::current_exception();
    }
    return !failure_;
  }
  const std::exception_ptr& failure() const { return failure_; }

 private:
  class Memory;
  struct Side {
    Owned stream;
    std::unique_ptr<Queue> queue;
  };

  void flush_if_due();

  Purpose purpose_;
  std::uint64_t number_;
  Stream stream_;
  std::shared_ptr<void> finished_;
  std::shared_ptr<void> scratch_;
  std::shared_ptr<Allocator> embedders_;
  std::shared_ptr<Memory> memory_;
  std::unique_ptr<Workspace> workspace_;
  std::optional<Blas> blas_;
  Segment segment_;
  const Kernel* latest_ = nullptr;  // of that segment

  Owned forked_;
  std::vector<Side> sides_;

  std::size_t sides_in_use_ = 0;
  std::span<const Kernel> table_;
  Counts counts_;
  Graphs* graphs_ = nullptr;
  bool tf32_ = false;
  std::exception_ptr failure_;
};

}  // namespace hostjit::runtime::cuda
