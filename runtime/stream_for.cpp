// Runs the body of a compiled `stream_for`: as tasks on the CPU, and on side streams on a GPU.
#include <algorithm>
#include <vector>

#include "runtime/caller.hpp"
#include "runtime/cuda/queue.hpp"
#include "runtime/overlap.hpp"
#include "runtime/workspace.hpp"

namespace hostjit::runtime {
namespace {

// Enough for one to compute while the other communicates.
constexpr std::int64_t default_gpu_streams = 2;

// The lanes of one run of a loop. Each sees what the call has computed so far, and keeps to itself
// what it computes and allocates. However the loop ends, the call is charged for what they took.
class Lanes {
 public:
  explicit Lanes(Context& call) : call_(call) {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;

  ~Lanes() {
    Usage total;
    std::int64_t stack_bytes = call_.stack_bytes;
    for (const Context& lane : contexts_) {
      const Usage usage = lane.workspace->end_call();
      total = {total.allocations + usage.allocations, total.peak_bytes + usage.peak_bytes,
               total.leaked_bytes + usage.leaked_bytes, total.lost_bytes + usage.lost_bytes};
      stack_bytes += lane.stack_peak - call_.stack_bytes;
    }
    call_.workspace->charge_lanes(total);
    call_.stack_peak = std::max(call_.stack_peak, stack_bytes);
  }

  Context& add(Workspace& workspace, std::size_t count) {
    contexts_.reserve(count);
    const auto words = static_cast<std::size_t>(call_.frame_words);
    std::int64_t* frame = workspace.begin_call(
        words, call_.workspace->share_of_limit(static_cast<std::int64_t>(count)));
    std::copy_n(call_.frame, words, frame);
    Context& lane = contexts_.emplace_back(call_);
    lane.frame = frame;
    lane.workspace = &workspace;
    lane.stack_peak = lane.stack_bytes;
    return lane;
  }

  Context& operator[](std::size_t lane) { return contexts_[lane]; }

  std::int32_t pass_on(std::size_t lane, std::int32_t status) {
    std::ranges::copy(contexts_[lane].details, call_.details);
    call_.workspace->adopt_refusal(*contexts_[lane].workspace, std::ssize(contexts_));
    return status;
  }

 private:
  Context& call_;
  std::vector<Context> contexts_;
};

std::int32_t run_tasks(Context& call, Part body, std::uint64_t trips) {
  const std::size_t count = Overlap::lanes_for(call, trips);
  Overlap overlap([&] {
    if (call.caller != nullptr) {
      call.caller->poll({});
    }
  });
  Lanes lanes(call);
  for (std::size_t lane = 0; lane < count; ++lane) {
    lanes.add(call.workspace->lane(lane), count).overlap = &overlap;
  }
  std::vector<std::int32_t> statuses(count);
  const std::optional<std::size_t> failed =
      overlap.run(call, count, trips, [&](std::size_t lane, std::uint64_t trip) {
        lanes[lane].trip = trip;
        statuses[lane] = body(&lanes[lane]);
        return statuses[lane] == 0;
      });
  return failed ? lanes.pass_on(*failed, statuses[*failed]) : 0;
}

// The host issues the iterations in order, which is all that their effects need.
std::int32_t run_on_streams(Context& call, Part body, std::uint64_t trips) {
  cuda::Queue& queue = *call.gpu.queue;
  const std::size_t count = std::min(
      trips, static_cast<std::uint64_t>(call.streams > 0 ? call.streams : default_gpu_streams));
  std::int32_t status = 0;
  queue.attempt([&] {
    Lanes lanes(call);
    queue.fork(count);
    for (std::size_t lane = 0; lane < count; ++lane) {
      cuda::Queue& side = queue.side(lane);
      lanes.add(side.workspace(), count).gpu = side.launcher(call.gpu.status, call.gpu.thin_rows);
    }
    for (std::uint64_t trip = 0; trip < trips && status == 0; ++trip) {
      Context& lane = lanes[trip % count];
      lane.trip = trip;
      if (const std::int32_t failure = body(&lane)) {
        if (lane.caller != nullptr) {
          lane.caller->abandon_collectives(lane);
        }
        status = lanes.pass_on(trip % count, failure);
      }
    }
  });
  queue.join();
  return status == 0 && queue.failure() ? lanes_failed : status;
}

}  // namespace

std::int32_t hostjit_stream_for(Context* context, Part body, std::uint64_t trips) {
  if (trips == 0) {
    return 0;
  }
  try {
    return context->gpu.queue != nullptr ? run_on_streams(*context, body, trips)
                                         : run_tasks(*context, body, trips);
  } catch (const std::bad_alloc&) {
    return lanes_failed;
  } catch (...) {
    context->caller->failure = std::current_exception();
    return lanes_failed;
  }
}

std::int32_t hostjit_await_turn(Context* context) {
  return context->overlap == nullptr || context->overlap->await_turn(context->trip) ? 0 : 1;
}

void hostjit_pass_turn(Context* context) {
  if (context->overlap != nullptr) {
    context->overlap->pass_turn(context->trip);
  }
}

}  // namespace hostjit::runtime
