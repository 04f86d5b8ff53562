#include "runtime/overlap.hpp"

#include <algorithm>
#include <limits>

#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime {
namespace {

// What an iteration costs is not known, and whoever wrote the loop thought it worth a thread.
constexpr std::int64_t unknown_work = std::numeric_limits<std::int32_t>::max();

}  // namespace

std::size_t Overlap::lanes_for(const Context& context, std::uint64_t trips) {
  const std::int64_t threads = threads_for(context, unknown_work);
  return std::min(trips, static_cast<std::uint64_t>(
                             context.streams > 0 ? std::min(context.streams, threads) : threads));
}

// A lane takes whichever trip is next. Had each its own trips, one that shares a thread with
// another could wait for a turn that never comes.
std::optional<std::size_t> Overlap::run(Context& context, std::size_t lanes, std::uint64_t trips,
                                        const Body& body) {
  end_ = trips;
  const auto run_lane = [&](std::int64_t first, std::int64_t /*end*/) {
    const auto lane = static_cast<std::size_t>(first);
    for (std::uint64_t trip = next_trip_++; trip < end_; trip = next_trip_++) {
      if (!body(lane, trip)) {
        const std::scoped_lock lock(mutex_);
        if (trip < end_) {
          end_ = trip;
          failed_lane_ = lane;
        }
        changed_.notify_all();
        break;
      }
    }
    return 0;
  };
  parallel_for(context, static_cast<std::int64_t>(lanes), unknown_work, run_lane);
  return failed_lane_;
}

bool Overlap::await_turn(std::uint64_t trip) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return turn_ == trip || end_ < trip; });
  return end_ >= trip;
}

void Overlap::pass_turn(std::uint64_t trip) {
  const std::scoped_lock lock(mutex_);
  turn_ = trip + 1;
  changed_.notify_all();
}

}  // namespace hostjit::runtime
