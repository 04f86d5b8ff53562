// The memory of one call: its arena, its pool of blocks and its counters. A workspace belongs to
// one call at a time, and is kept for the next.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "hostjit/allocator.hpp"

namespace hostjit::runtime {

struct Block {
  void* data = nullptr;
  std::int64_t references = 0;
  std::int64_t bytes = 0;     // as asked for
  std::int64_t capacity = 0;  // as allocated
  bool pooled = false;
  // Live blocks form a list, oldest first. `peak` is the most bytes that were live while this was
  // the youngest of those that still are, from which the peak without the results follows.
  Block* older = nullptr;
  Block* younger = nullptr;
  std::int64_t peak = 0;
  std::shared_ptr<void> owner;  // set once it is a result
};

struct Usage {
  std::int64_t allocations = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t leaked_bytes = 0;  // of blocks that the code did not release
  std::int64_t lost_bytes = 0;    // that the allocator gave, and that nothing holds any more
};

class Workspace {
 public:
  // Null stands for the C library.
  explicit Workspace(std::shared_ptr<Allocator> allocator) : allocator_(std::move(allocator)) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const Allocator* allocator() const { return allocator_.get(); }
  // What it keeps between calls.
  std::int64_t idle_bytes() const;

  // Gives a zeroed frame of that many words.
  std::int64_t* begin_call(std::size_t frame_words, std::optional<std::int64_t> limit);
  // Releases every block but the results.
  Usage end_call();

  // Both give null if there is no memory.
  void* arena(std::int64_t bytes, std::int64_t result_bytes);
  Block* allocate(std::int64_t bytes, bool pooled);
  void release(Block& block);
  // Makes the block a result, which lives for as long as its owner.
  const std::shared_ptr<void>& hand_over(Block& block);

  // For the lanes of a `stream_for`: a workspace for each, an equal part of what the limit leaves,
  // and their use, which counts as if each were at its peak at the same time.
  Workspace& lane(std::size_t number);
  std::optional<std::int64_t> share_of_limit(std::int64_t lanes) const;
  void charge_lanes(const Usage& usage);
  void adopt_refusal(const Workspace& lane, std::int64_t lanes);

  // The bytes that the call needed when its limit refused it, if it did.
  std::optional<std::int64_t> refused_bytes() const { return refused_bytes_; }
  // Whether a block was released that had no reference left, which is a fault of the compiler.
  bool released_twice() const { return released_twice_; }

 private:
  static constexpr std::size_t size_classes = 192;

  bool within_limit(std::int64_t more);
  void* request(std::int64_t capacity);
  void return_to_allocator(void* memory, std::int64_t capacity);
  Block* new_block(std::int64_t capacity, bool pooled);
  void drain_pool();
  void retire(Block& block);

  std::shared_ptr<Allocator> allocator_;
  void* arena_ = nullptr;
  std::int64_t arena_capacity_ = 0;
  std::vector<std::int64_t> frame_;
  std::deque<Block> records_;
  Block* spare_records_ = nullptr;              // linked by `older`
  std::array<Block*, size_classes> pool_ = {};  // likewise
  std::int64_t pool_bytes_ = 0;
  std::int64_t owed_bytes_ = 0;  // to the allocator; a result owes its own

  std::vector<std::unique_ptr<Workspace>> lanes_;

  Block start_;  // stands before the oldest live block
  Block* youngest_ = &start_;
  std::optional<std::int64_t> limit_;
  std::optional<std::int64_t> refused_bytes_;
  std::int64_t arena_bytes_ = 0;
  std::int64_t live_bytes_ = 0;
  std::int64_t requests_ = 0;
  std::int64_t leaked_by_lanes_ = 0;
  std::int64_t lost_by_lanes_ = 0;
  bool released_twice_ = false;
};

}  // namespace hostjit::runtime
