// The iterations of a `stream_for` as tasks on the one pool of threads. Both engines use it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/abi.hpp"

namespace hostjit::runtime {

// A *lane* runs one iteration at a time, and has memory of its own. Iterations are counted from
// zero, as *trips*, and start in that order.
class Overlap {
 public:
  // `body(lane, trip)` says whether it succeeded, and does not throw.
  using Body = std::function<bool(std::size_t lane, std::uint64_t trip)>;
  // Asks the embedder whether to go on, and throws if not.
  using Look = std::function<void()>;

  // Only the thread that made the call may hear of a signal, so it runs `look` while it waits for
  // the other lanes.
  explicit Overlap(Look look) : look_(std::move(look)) {}

  // How many lanes a call on the CPU gives a loop. `streams` is the option.
  static std::size_t lanes_for(const Context& context, std::uint64_t trips);

  // Gives the lane of the earliest trip that failed, if one did. Later trips end at their next
  // poll, and every earlier one finishes, so the failure is the one that a plain loop would meet.
  // If a look has ended the call, this throws what that did.
  std::optional<std::size_t> run(Context& context, std::size_t lanes, std::uint64_t trips,
                                 const Body& body);

  // Waits until every earlier trip has passed. False if one has failed instead.
  bool await_turn(std::uint64_t trip);
  void pass_turn(std::uint64_t trip);

  // A lane's own look, under `caller_mutex`. It also throws if the trip is no longer wanted.
  void poll(std::uint64_t trip, const Look& look);

  // Held by a lane that calls the embedder.
  std::mutex& caller_mutex() { return caller_mutex_; }

 private:
  void end_before(std::uint64_t trip, std::optional<std::size_t> failed_lane);
  template <typename Condition>
  void wait_until(const Condition& is_met);

  Look look_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<int> running_lanes_ = 0;
  std::atomic<std::uint64_t> next_trip_ = 0;
  std::atomic<std::uint64_t> end_ = 0;  // the number of trips, or the earliest that has failed
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> turn_ = 0;
  std::optional<std::size_t> failed_lane_;
  std::mutex caller_mutex_;
  std::exception_ptr interruption_;
};

}  // namespace hostjit::runtime
