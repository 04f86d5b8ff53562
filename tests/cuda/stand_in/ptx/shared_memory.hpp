// A block's shared memory. It reports two accesses to a byte, by different threads and one of them
// a write, with no barrier between them, in whatever order the threads happen to run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ptx/module.hpp"

namespace stand_in::ptx {

class SharedMemory {
 public:
  struct Access {
    std::uint32_t thread;
    Address address;
    std::size_t size;
    bool is_atomic;
  };

  SharedMemory(std::size_t bytes, std::size_t threads);

  void start_block();
  void pass_block_barrier() { block_barrier_ = ++now_; }
  void pass_warp_barrier(std::uint32_t warp, std::uint32_t lanes);
  void load(const Access& access, void* value);
  // Threads may store the same value at once.
  void store(const Access& access, const void* value);

 private:
  // Counts barriers.
  using Time = std::uint32_t;

  struct History {
    Time written = 0;
    Time read = 0;
    std::uint32_t reading_lanes = 0;
    std::uint16_t writer = 0;
    std::uint8_t reading_warp = 0;
    bool read_by_several_warps = false;
    bool written_atomically = false;
  };

  std::size_t offset_of(const Access& access) const;
  bool is_ordered(std::uint32_t earlier, Time time, std::uint32_t later) const;
  bool races_with_write(const History& history, const Access& access) const;
  // Those of the reading lanes that no barrier orders before `thread`.
  std::uint32_t unordered_readers(const History& history, std::uint32_t thread) const;
  void note_read(History& history, std::uint32_t thread) const;

  std::vector<std::byte> bytes_;
  std::vector<History> histories_;
  // For each thread and each lane of its warp: the lane's accesses before this time are ordered.
  std::vector<std::array<Time, warp_size>> seen_;
  Time now_ = 0;
  Time block_barrier_ = 0;
};

}  // namespace stand_in::ptx
