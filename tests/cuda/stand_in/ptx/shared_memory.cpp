#include "ptx/shared_memory.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "failure.hpp"

namespace stand_in::ptx {
namespace {

[[noreturn]] void report_race(std::size_t offset, const char* access, const char* earlier) {
  fail(Status::launch_failed,
       "a race on shared memory: it {} byte {}, which another thread {} with no barrier between",
       access, offset, earlier);
}

}  // namespace

SharedMemory::SharedMemory(std::size_t bytes, std::size_t threads)
    : bytes_(bytes), histories_(bytes), seen_(bytes == 0 ? 0 : threads) {}

void SharedMemory::start_block() {
  fill_with_garbage(bytes_);
  pass_block_barrier();
}

void SharedMemory::pass_warp_barrier(std::uint32_t warp, std::uint32_t lanes) {
  if (bytes_.empty()) {
    return;
  }
  ++now_;
  std::array<Time, warp_size> joined{};
  for (std::uint32_t rest = lanes; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    if (lanes != ~0U) {
      std::ranges::transform(joined, seen_[warp * warp_size + lane], joined.begin(),
                             std::ranges::max);
    }
    joined[lane] = now_;
  }
  for (std::uint32_t rest = lanes; rest != 0; rest &= rest - 1) {
    seen_[warp * warp_size + std::countr_zero(rest)] = joined;
  }
}

std::size_t SharedMemory::offset_of(const Access& access) const {
  const Address offset = access.address - first_shared;
  if (offset > bytes_.size() || access.size > bytes_.size() - offset) {
    fail(Status::illegal_address, "out of bounds: {} bytes at offset {} of {} of shared memory",
         access.size, static_cast<std::int64_t>(offset), bytes_.size());
  }
  return offset;
}

bool SharedMemory::is_ordered(std::uint32_t earlier, Time time, std::uint32_t later) const {
  return time < block_barrier_ || earlier == later ||
         (earlier / warp_size == later / warp_size && time < seen_[later][earlier % warp_size]);
}

bool SharedMemory::races_with_write(const History& history, const Access& access) const {
  return !is_ordered(history.writer, history.written, access.thread) &&
         !(access.is_atomic && history.written_atomically);
}

std::uint32_t SharedMemory::unordered_readers(const History& history, std::uint32_t thread) const {
  std::uint32_t unordered = 0;
  for (std::uint32_t rest = history.reading_lanes; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    if (!is_ordered(history.reading_warp * warp_size + lane, history.read, thread)) {
      unordered |= 1U << lane;
    }
  }
  return unordered;
}

void SharedMemory::note_read(History& history, std::uint32_t thread) const {
  const auto warp = static_cast<std::uint8_t>(thread / warp_size);
  if (history.read < block_barrier_) {
    history.reading_lanes = 0;
    history.reading_warp = warp;
    history.read_by_several_warps = false;
  } else if (history.reading_warp != warp) {
    history.read_by_several_warps = true;
    return;
  } else if (history.read != now_) {
    // A write that is ordered after this read is also ordered after those that it follows.
    history.reading_lanes = unordered_readers(history, thread);
  }
  history.read = history.reading_lanes == 0 ? now_ : history.read;
  history.reading_lanes |= 1U << (thread % warp_size);
}

void SharedMemory::load(const Access& access, void* value) {
  const std::size_t first = offset_of(access);
  for (std::size_t offset = first; offset < first + access.size; ++offset) {
    if (races_with_write(histories_[offset], access)) {
      report_race(offset, "reads", "wrote");
    }
    if (!access.is_atomic) {
      note_read(histories_[offset], access.thread);
    }
  }
  std::memcpy(value, &bytes_[first], access.size);
}

void SharedMemory::store(const Access& access, const void* value) {
  const std::size_t first = offset_of(access);
  const bool changes = std::memcmp(&bytes_[first], value, access.size) != 0;
  for (std::size_t offset = first; offset < first + access.size; ++offset) {
    History& history = histories_[offset];
    if (changes && races_with_write(history, access)) {
      report_race(offset, "writes", "wrote");
    }
    if (history.read >= block_barrier_ &&
        (history.read_by_several_warps || unordered_readers(history, access.thread) != 0)) {
      report_race(offset, "writes", "read");
    }
    history.written = now_;
    history.writer = static_cast<std::uint16_t>(access.thread);
    history.written_atomically = access.is_atomic;
  }
  std::memcpy(&bytes_[first], value, access.size);
}

}  // namespace stand_in::ptx
