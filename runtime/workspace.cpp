#include "runtime/workspace.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "runtime/abi.hpp"

namespace hostjit::runtime {
namespace {

// More than any address space holds.
constexpr std::int64_t largest_request = std::int64_t{1} << 47;
// A pool that holds more than this and still has no fitting block is emptied.
constexpr std::int64_t largest_useless_pool = std::int64_t{64} << 20;

std::int64_t round_up(std::int64_t bytes, std::int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// Pooled blocks come in four sizes to each power of two, so at most a fifth of one is spare.
int class_shift(std::int64_t bytes) {
  return std::max(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(bytes - 1))) - 3,
                  std::countr_zero(std::uint64_t{buffer_alignment}));
}

std::int64_t pooled_capacity(std::int64_t bytes) {
  return round_up(bytes, std::int64_t{1} << class_shift(bytes));
}

std::size_t size_class(std::int64_t capacity) {
  const int shift = class_shift(capacity);
  return static_cast<std::size_t>(std::int64_t{4} * shift + (capacity >> shift));
}

// glibc serves `malloc` of up to 1 KiB from a cache of the thread's own, but not `aligned_alloc`.
constexpr std::int64_t largest_cached_capacity = 1024 - buffer_alignment;

// From 4 MiB on it asks for huge pages, as NumPy does. They spare a walk through the buffer most of
// its page faults and TLB misses.
void* allocate_large(std::size_t bytes) {
  constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
  void* memory = std::aligned_alloc(buffer_alignment, bytes);
  void* pages = memory;
  if (memory != nullptr && bytes >= 2 * huge_page_bytes) {
    std::align(huge_page_bytes, huge_page_bytes, pages, bytes);
    madvise(pages, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
  }
  return memory;
}

// A small buffer is preceded by a byte that says how far it lies from what `malloc` gave.
void* allocate_from_library(std::int64_t capacity) {
  const auto bytes = static_cast<std::size_t>(capacity);
  if (capacity > largest_cached_capacity) {
    return allocate_large(bytes);
  }
  auto* start = static_cast<std::uint8_t*>(std::malloc(bytes + buffer_alignment));
  if (start == nullptr) {
    return nullptr;
  }
  const auto gap = static_cast<std::uint8_t>(
      buffer_alignment - reinterpret_cast<std::uintptr_t>(start) % buffer_alignment);
  start[gap - 1] = gap;
  return start + gap;
}

void give_back(Allocator* allocator, void* memory, std::int64_t capacity) {
  if (capacity == 0) {
    return;
  }
  if (allocator != nullptr) {
    allocator->release(memory, {static_cast<std::size_t>(capacity), buffer_alignment});
  } else {
    auto* bytes = static_cast<std::uint8_t*>(memory);
    std::free(capacity > largest_cached_capacity ? bytes : bytes - bytes[-1]);
  }
}

// Where a buffer of no bytes points. Nothing is read or written there.
void* nowhere() {
  alignas(buffer_alignment) static const std::array<std::byte, buffer_alignment> place{};
  return const_cast<std::byte*>(place.data());
}

}  // namespace

Workspace::~Workspace() {
  drain_pool();
  return_to_allocator(arena_, arena_capacity_);
}

std::int64_t* Workspace::begin_call(std::size_t frame_words, std::optional<std::int64_t> limit) {
  frame_.assign(frame_words, 0);
  limit_ = limit;
  refused_bytes_.reset();
  arena_bytes_ = live_bytes_ = requests_ = leaked_by_lanes_ = lost_by_lanes_ = start_.peak = 0;
  released_twice_ = false;
  return frame_.data();
}

Usage Workspace::end_call() {
  Usage usage{requests_, start_.peak, leaked_by_lanes_};
  std::int64_t result_bytes = 0;
  for (const Block* block = start_.younger; block != nullptr; block = block->younger) {
    (block->owner != nullptr ? result_bytes : usage.leaked_bytes) += block->bytes;
    // A result from the pool is replaced by a later request.
    usage.allocations -= block->owner != nullptr && block->capacity > 0 ? 1 : 0;
    usage.peak_bytes = std::max(usage.peak_bytes, block->peak - result_bytes);
  }
  while (youngest_ != &start_) {
    retire(*youngest_);
  }
  usage.allocations = std::max<std::int64_t>(usage.allocations, 0);
  usage.peak_bytes += arena_bytes_;
  usage.lost_bytes = owed_bytes_ - arena_capacity_ - pool_bytes_ + lost_by_lanes_;
  return usage;
}

std::int64_t Workspace::idle_bytes() const {
  std::int64_t bytes = arena_capacity_ + pool_bytes_;
  for (const auto& lane : lanes_) {
    bytes += lane->pool_bytes_;
  }
  return bytes;
}

Workspace& Workspace::lane(std::size_t number) {
  while (lanes_.size() <= number) {
    lanes_.push_back(std::make_unique<Workspace>(allocator_));
  }
  return *lanes_[number];
}

std::optional<std::int64_t> Workspace::share_of_limit(std::int64_t lanes) const {
  return limit_ ? std::optional((*limit_ - arena_bytes_ - live_bytes_) / lanes) : std::nullopt;
}

void Workspace::charge_lanes(const Usage& usage) {
  requests_ += usage.allocations;
  leaked_by_lanes_ += usage.leaked_bytes;
  lost_by_lanes_ += usage.lost_bytes;
  youngest_->peak = std::max(youngest_->peak, live_bytes_ + usage.peak_bytes);
}

void Workspace::adopt_refusal(const Workspace& lane, std::int64_t lanes) {
  if (lane.refused_bytes_) {
    refused_bytes_ =
        arena_bytes_ + live_bytes_ + std::min(*lane.refused_bytes_, largest_request) * lanes;
  }
}

bool Workspace::within_limit(std::int64_t more) {
  const std::int64_t needed = arena_bytes_ + live_bytes_ + std::min(more, 2 * largest_request);
  if (limit_ && needed > *limit_) {
    refused_bytes_ = std::max(needed, more);
  }
  return !refused_bytes_;
}

void* Workspace::request(std::int64_t capacity) {
  if (capacity == 0) {
    return nowhere();
  }
  ++requests_;
  const auto bytes = static_cast<std::size_t>(capacity);
  void* memory = allocator_ != nullptr ? allocator_->allocate({bytes, buffer_alignment})
                                       : allocate_from_library(capacity);
  owed_bytes_ += memory != nullptr ? capacity : 0;
  return memory;
}

void Workspace::return_to_allocator(void* memory, std::int64_t capacity) {
  give_back(allocator_.get(), memory, capacity);
  owed_bytes_ -= capacity;
}

void* Workspace::arena(std::int64_t bytes, std::int64_t result_bytes) {
  if (!within_limit(std::min(bytes, largest_request) + std::min(result_bytes, largest_request)) ||
      bytes > largest_request) {
    return nullptr;
  }
  if (bytes > arena_capacity_ || arena_ == nullptr) {
    return_to_allocator(arena_, arena_capacity_);
    const std::int64_t capacity = round_up(bytes, buffer_alignment);
    arena_ = request(capacity);
    arena_capacity_ = arena_ != nullptr ? capacity : 0;
  }
  arena_bytes_ = arena_ != nullptr ? bytes : 0;
  return arena_;
}

Block* Workspace::new_block(std::int64_t capacity, bool pooled) {
  if (pooled && pool_[size_class(capacity)] != nullptr) {
    Block*& idle = pool_[size_class(capacity)];
    pool_bytes_ -= capacity;
    return std::exchange(idle, idle->older);
  }
  if (pooled && pool_bytes_ > largest_useless_pool) {
    drain_pool();
  }
  if (spare_records_ == nullptr) {
    spare_records_ = &records_.emplace_back();
  }
  void* data = request(capacity);
  if (data == nullptr) {
    return nullptr;
  }
  Block* block = std::exchange(spare_records_, spare_records_->older);
  *block = {.data = data, .capacity = capacity, .pooled = pooled};
  return block;
}

Block* Workspace::allocate(std::int64_t bytes, bool pooled) {
  if (!within_limit(bytes) || bytes > largest_request) {
    return nullptr;
  }
  pooled = pooled && bytes > 0;
  Block* block =
      new_block(pooled ? pooled_capacity(bytes) : round_up(bytes, buffer_alignment), pooled);
  if (block != nullptr) {
    live_bytes_ += bytes;
    block->references = 1;
    block->bytes = bytes;
    block->peak = live_bytes_;
    block->older = youngest_;
    block->younger = nullptr;
    youngest_ = youngest_->younger = block;
  }
  return block;
}

void Workspace::release(Block& block) {
  if (block.references <= 0) {
    released_twice_ = true;
  } else if (--block.references == 0) {
    retire(block);
  }
}

void Workspace::retire(Block& block) {
  live_bytes_ -= block.bytes;
  block.references = 0;
  block.older->peak = std::max(block.older->peak, block.peak);
  block.older->younger = block.younger;
  (block.younger != nullptr ? block.younger->older : youngest_) = block.older;
  if (block.owner != nullptr) {
    block.owner = nullptr;
  } else if (block.pooled) {
    block.older = std::exchange(pool_[size_class(block.capacity)], &block);
    pool_bytes_ += block.capacity;
    return;
  } else {
    return_to_allocator(block.data, block.capacity);
  }
  block.older = std::exchange(spare_records_, &block);
}

const std::shared_ptr<void>& Workspace::hand_over(Block& block) {
  if (block.references <= 0) {
    released_twice_ = true;
  } else if (block.owner == nullptr) {
    struct Owner {
      std::shared_ptr<Allocator> allocator;
      void* data = nullptr;
      std::int64_t capacity = 0;
      ~Owner() { give_back(allocator.get(), data, capacity); }
    };
    auto owner = std::make_shared<Owner>();
    owner->allocator = allocator_;
    owner->data = block.data;
    owner->capacity = block.capacity;
    block.owner = std::shared_ptr<void>(owner, block.data);
    owed_bytes_ -= block.capacity;
  }
  return block.owner;
}

void Workspace::drain_pool() {
  for (Block*& idle : pool_) {
    while (idle != nullptr) {
      Block* block = std::exchange(idle, idle->older);
      return_to_allocator(block->data, block->capacity);
      block->older = std::exchange(spare_records_, block);
    }
  }
  pool_bytes_ = 0;
}

void* hostjit_arena(Context* context, std::int64_t bytes, std::int64_t result_bytes) {
  return context->workspace->arena(bytes, result_bytes);
}

Block* hostjit_alloc(Context* context, std::int64_t bytes) {
  return context->workspace->allocate(bytes, false);
}

Block* hostjit_alloc_pooled(Context* context, std::int64_t bytes) {
  return context->workspace->allocate(bytes, true);
}

void hostjit_retain(Block* block) {
  if (block != nullptr) {
    ++block->references;
  }
}

void hostjit_release(Context* context, Block* block) {
  if (block != nullptr) {
    context->workspace->release(*block);
  }
}

}  // namespace hostjit::runtime
