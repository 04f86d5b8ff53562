// The only place that starts threads. They are OpenMP's, so that PyTorch and we share one pool.
#include "runtime/cpu/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/caller.hpp"
#include "runtime/cpu/threads.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace hostjit::runtime {
namespace {

// libgomp ends the process when it cannot start a thread, so an absurd request is cut to this.
constexpr std::int64_t max_threads_per_processor = 4;

// Waking a worker that sleeps takes tens of microseconds.
constexpr std::int64_t least_work_to_wake = 8 * min_parallel_work;

// TSan cannot see the synchronisation inside libgomp.
#ifdef __SANITIZE_THREAD__
void happens_before(void* event) { __tsan_release(event); }
void happens_after(void* event) { __tsan_acquire(event); }
#else
void happens_before(void* /*event*/) {}
void happens_after(void* /*event*/) {}
#endif

// Threads run at different speeds, and items differ in cost. So the second half of a long share
// goes in pieces, which threads that have finished their own take too.
constexpr std::int64_t max_pieces = 8;
constexpr std::int64_t least_piece_work = 2 * min_parallel_work;
constexpr std::int64_t max_balanced_shares = 64;

struct alignas(64) PieceCounter {
  std::atomic<std::int64_t> taken = 0;
};

struct Job {
  Kernel kernel;
  const std::int64_t* arguments;
  std::int64_t items;
  std::int64_t shares;
  std::int64_t pieces = 0;           // of each share's second half; zero if shares go whole
  PieceCounter* counters = nullptr;  // by share
  std::atomic<std::int32_t> status = 0;

  void run(std::int64_t begin, std::int64_t end) {
    if (const auto failure = begin < end ? kernel(arguments, begin, end) : 0) {
      status.fetch_or(failure, std::memory_order_relaxed);
    }
  }
};

// Where one of equal parts starts.
std::int64_t start_of(std::int64_t part, std::int64_t parts, std::int64_t whole) {
  return part * (whole / parts) + std::min(part, whole % parts);
}

int team_size(const Context& context) {
  const int offered = default_threads();
  if (context.threads <= 0) {
    return offered;
  }
  static const std::int64_t limit = max_threads_per_processor * omp_get_num_procs();
  return static_cast<int>(std::min(context.threads, std::max<std::int64_t>(limit, offered)));
}

// Only the team depends on other callers. How work is cut into items does not, nor then do results.
int team_size_now(const Context& context, std::int64_t work) {
  const int wanted = team_size(context);
  const int share = context.caller != nullptr
                        ? context.caller->threads.share_of(std::max(wanted, default_threads()))
                        : wanted;
  return work < least_work_to_wake && is_crowded(wanted) ? 1 : std::min(wanted, share);
}

// A thread starts with the same range on every call, and so finds its data in its own cache.
void run_share(Job& job) {
  happens_after(&job.items);
  // OpenMP may give fewer threads than were asked for.
  const std::int64_t shares = std::min<std::int64_t>(job.shares, omp_get_num_threads());
  const std::int64_t own = omp_get_thread_num();
  for (std::int64_t turn = 0; own < shares && turn < (job.pieces > 0 ? shares : 1); ++turn) {
    const std::int64_t share = (own + turn) % shares;
    const std::int64_t begin = start_of(share, shares, job.items);
    const std::int64_t end = start_of(share + 1, shares, job.items);
    const std::int64_t middle = job.pieces > 0 ? end - (end - begin) / 2 : end;
    if (turn == 0) {
      job.run(begin, middle);
    }
    while (middle < end && job.counters[share].taken.load(std::memory_order_relaxed) < job.pieces) {
      const std::int64_t piece = job.counters[share].taken.fetch_add(1, std::memory_order_relaxed);
      if (piece < job.pieces) {
        job.run(middle + start_of(piece, job.pieces, end - middle),
                middle + start_of(piece + 1, job.pieces, end - middle));
      }
    }
  }
  happens_before(&job.status);
}

// Not instrumented: the compiler hands `job` to the team through memory that no annotation covers.
__attribute__((no_sanitize("thread"))) void run_team(Job& job, int threads) {
  happens_before(&job.items);
#pragma omp parallel num_threads(threads)
  run_share(job);
  happens_after(&job.status);
}

}  // namespace

std::int64_t threads_for(const Context& context, std::int64_t work) {
  if (work < min_parallel_work || omp_in_parallel() != 0) {
    return 1;
  }
  return std::min<std::int64_t>(team_size(context), work / (min_parallel_work / 2));
}

std::int32_t hostjit_parallel_for(Context* context, Kernel kernel, const std::int64_t* arguments,
                                  std::int64_t items, std::int64_t work_per_item) {
  if (items <= 0) {
    return 0;
  }
  const std::int64_t work = saturating_product(items, work_per_item);
  context->unpolled_work += std::min(work, work_between_polls);
  const std::int64_t shares = std::min(items, threads_for(*context, work));
  const int team = shares > 1 ? startable_threads(team_size_now(*context, work)) : 1;
  if (team == 1) {
    return kernel(arguments, 0, items);
  }
  // The whole team runs even if some have no share: libgomp ends the threads that a team leaves
  // out, and the next large job would have to start them again.
  Job job{kernel, arguments, items, shares};
  if (shares <= max_balanced_shares) {
    job.pieces = std::min({max_pieces, items / shares / 2, work / shares / 2 / least_piece_work});
  }
  if (job.pieces > 0) {
    std::array<PieceCounter, max_balanced_shares> counters;
    job.counters = counters.data();
    run_team(job, team);
  } else {
    run_team(job, team);
  }
  return job.status.load(std::memory_order_relaxed);
}

}  // namespace hostjit::runtime
