// The iterations of a `stream_for` as tasks on the one pool of threads. Both engines use it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "runtime/abi.hpp"

namespace hostjit::runtime {

// A *lane* runs one iteration at a time, and has memory of its own. Iterations are counted from
// zero, as *trips*, and start in that order.
class Overlap {
 public:
  // `body(lane, trip)` says whether it succeeded, and does not throw.
  using Body = std::function<bool(std::size_t lane, std::uint64_t trip)>;

  // How many lanes a call on the CPU gives a loop. `streams` is the option.
  static std::size_t lanes_for(const Context& context, std::uint64_t trips);

  // Gives the lane of the earliest trip that failed, if one did. No later trip starts after a
  // failure, and every earlier one finishes, so the failure is the one that a plain loop would
  // meet.
  std::optional<std::size_t> run(Context& context, std::size_t lanes, std::uint64_t trips,
                                 const Body& body);

  // Waits until every earlier trip has passed. False if one has failed instead.
  bool await_turn(std::uint64_t trip);
  void pass_turn(std::uint64_t trip);

  // Held by a lane that calls the embedder.
  std::mutex& caller_mutex() { return caller_mutex_; }

 private:
  std::atomic<std::uint64_t> next_trip_ = 0;
  std::atomic<std::uint64_t> end_ = 0;  // the number of trips, or the earliest that has failed
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t turn_ = 0;
  std::optional<std::size_t> failed_lane_;
  std::mutex caller_mutex_;
};

}  // namespace hostjit::runtime
