// Replays segments that repeat as CUDA graphs. The host code still runs in every call, so a graph
// is only ever launched with the very words that the call computed.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cuda/segment.hpp"

namespace hostjit::runtime::cuda {

// Where a segment goes. A graph serves one queue only, since cuBLAS's nodes name its workspace.
struct Destination {
  Gpu& gpu;
  std::uint64_t queue;
  Stream stream;
  Blas* blas;
};

// The graphs of one compiled function. Any number of threads may use it.
class Graphs {
 public:
  static constexpr std::size_t capacity = 64;
  // Fewer commands are quicker to issue one by one.
  static constexpr std::size_t min_commands = 4;

  Graphs();
  ~Graphs();

  // Issues the segment: plainly the first time, which also warms it up, and then as graphs.
  void issue(Segment& segment, const Destination& destination);

 private:
  class Replay;
  struct Entry {
    std::uint64_t key;
    std::uint64_t last_use;
    std::shared_ptr<Replay> replay;
  };

  std::shared_ptr<Replay> replay_for(const Segment& segment, std::uint64_t queue);

  std::mutex mutex_;
  std::uint64_t clock_ = 0;
  std::vector<Entry> entries_;
  std::deque<std::uint64_t> seen_once_;
};

}  // namespace hostjit::runtime::cuda
