#include "runtime/overlap.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "hostjit/error.hpp"
#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime {
namespace {

// What an iteration costs is not known, and whoever wrote the loop thought it worth a thread.
constexpr std::int64_t unknown_work = std::numeric_limits<std::int32_t>::max();
constexpr std::chrono::microseconds longest_spin(100);
constexpr std::chrono::milliseconds time_between_looks(5);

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
    ++running_lanes_;
    for (std::uint64_t trip = next_trip_++; trip < end_; trip = next_trip_++) {
      if (!body(lane, trip)) {
        end_before(trip, lane);
      }
    }
    if (--running_lanes_ == 0) {
      const std::scoped_lock lock(mutex_);
      changed_.notify_all();
    } else if (std::this_thread::get_id() == caller_) {
      wait_until([&] { return running_lanes_ == 0; });
    }
    return 0;
  };
  parallel_for(context, static_cast<std::int64_t>(lanes), unknown_work, run_lane);
  if (interruption_) {
    std::rethrow_exception(interruption_);
  }
  return failed_lane_;
}

void Overlap::end_before(std::uint64_t trip, std::optional<std::size_t> failed_lane) {
  const std::scoped_lock lock(mutex_);
  if (trip < end_) {
    end_ = trip;
    failed_lane_ = failed_lane;
  }
  changed_.notify_all();
}

void Overlap::poll(std::uint64_t trip, const Look& look) {
  if (interruption_ || trip > end_) {
    throw RunError("an earlier iteration has failed");
  }
  try {
    look();
  } catch (...) {
    interruption_ = std::current_exception();
    end_before(0, std::nullopt);
    throw;
  }
}

template <typename Condition>
void Overlap::wait_until(const Condition& is_met) {
  // Lanes mostly end at about the same time, and waking a thread takes longer than that.
  const auto start = std::chrono::steady_clock::now();
  while (!is_met() && std::chrono::steady_clock::now() < start + longest_spin) {
    std::this_thread::yield();
  }
  const auto waits_on = [&] {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, time_between_looks, is_met);
  };
  while (waits_on()) {
    const std::unique_lock lock(caller_mutex_, std::try_to_lock);
    try {
      if (lock && std::this_thread::get_id() == caller_) {
        poll(0, look_);
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): `run` throws it once all lanes have ended
    }
  }
}

bool Overlap::await_turn(std::uint64_t trip) {
  wait_until([&] { return turn_ == trip || end_ < trip; });
  return end_ >= trip;
}

void Overlap::pass_turn(std::uint64_t trip) {
  const std::scoped_lock lock(mutex_);
  turn_ = trip + 1;
  changed_.notify_all();
}

}  // namespace hostjit::runtime
