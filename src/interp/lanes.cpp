#include "interp/lanes.hpp"

#include <deque>
#include <exception>
#include <mutex>

#include "interp/external.hpp"

namespace hostjit::interp {
namespace {

// The embedder hears from one lane at a time.
class SharedHost final : public Host {
 public:
  SharedHost(Host* host, std::mutex& mutex) : host_(host), mutex_(mutex) {}

  // The lane holds the mutex already.
  void poll(ir::Location location) override { host_->poll(location); }

  void call(std::string_view name, ir::Location location, std::span<const Datum> arguments,
            std::span<Datum> results) override {
    const std::scoped_lock lock(mutex_);
    host_->call(name, location, arguments, results);
  }

  std::int64_t communicate(const RankStep& step) override {
    const std::scoped_lock lock(mutex_);
    return host_->communicate(step);
  }

 private:
  Host* host_;
  std::mutex& mutex_;
};

struct Lane {
  Lane(const Settings& settings, const Memory::Balance& balance, const Frame& outer)
      : memory(settings, balance),
        frame(outer.lent([&](const Tensor& tensor) { return memory.borrow(tensor); })) {}

  Memory memory;
  std::optional<Frame> frame;
  std::exception_ptr failure;
};

}  // namespace

void run_in_lanes(const Settings& settings, Memory& memory, const Frame& frame, std::uint64_t trips,
                  const std::function<void(const Trip&)>& body) {
  runtime::Context context{.threads = settings.threads, .streams = settings.streams};
  const std::size_t count = runtime::Overlap::lanes_for(context, trips);
  if (count == 0) {
    return;
  }
  runtime::Overlap overlap([&] {
    if (settings.host != nullptr) {
      settings.host->poll({});
    }
  });
  SharedHost host(settings.host, overlap.caller_mutex());
  Settings shared = settings;
  shared.host = settings.host != nullptr ? &host : nullptr;
  shared.memory_limit = memory.share_of_limit(static_cast<std::int64_t>(count));
  std::deque<Lane> lanes;
  while (lanes.size() < count) {
    lanes.emplace_back(shared, memory.balance(), frame);
  }
  const auto failed =
      overlap.run(context, count, trips, [&](std::size_t number, std::uint64_t trip) {
        Lane& lane = lanes[number];
        try {
          body({trip, overlap, shared, lane.memory, lane.frame.value()});
        } catch (...) {
          lane.failure = std::current_exception();
        }
        return !lane.failure;
      });
  Stats total;
  for (Lane& lane : lanes) {
    lane.frame.reset();
    Stats stats;
    lane.memory.report(stats);
    total.allocations += stats.allocations;
    total.peak_bytes += stats.peak_bytes;
    total.live_bytes += stats.live_bytes;
  }
  memory.charge_lanes(total);
  if (failed) {
    std::rethrow_exception(lanes[*failed].failure);
  }
}

}  // namespace hostjit::interp
