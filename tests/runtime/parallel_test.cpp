#include <doctest/doctest.h>
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <filesystem>
#include <vector>

#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/threads.hpp"

namespace hostjit::runtime {
namespace {

// How many threads the items came on, or -1 unless each item came exactly once.
int threads_of(std::int64_t threads, std::int64_t items, std::int64_t work_per_item) {
  Context context{.threads = threads};
  std::vector<int> visits(items);
  std::atomic<std::uint64_t> workers = 0;
  parallel_for(context, items, work_per_item, [&](std::int64_t begin, std::int64_t end) {
    workers |= std::uint64_t{1} << static_cast<unsigned>(omp_get_thread_num() % 64);
    for (std::int64_t item = begin; item < end; ++item) {
      ++visits[item];
    }
    return 0;
  });
  return std::ranges::count(visits, 1) == items ? std::popcount(workers.load()) : -1;
}

TEST_CASE("parallel_for visits each item once, on as many threads as the work pays for") {
  CHECK(threads_of(4, 0, min_parallel_work) == 0);
  CHECK(threads_of(4, min_parallel_work - 1, 1) == 1);
  CHECK(threads_of(4, min_parallel_work, 1) == 2);
  CHECK(threads_of(4, 1001, min_parallel_work) == 4);
  CHECK(threads_of(4, 3, min_parallel_work) == 3);
  CHECK(threads_of(1, 1001, min_parallel_work) == 1);
  CHECK(threads_of(4, 1024, std::int64_t{1} << 62) == 4);
  CHECK(threads_of(0, 1024, min_parallel_work) == std::min(default_threads(), 64));
  CHECK(threads_of(1'000'000'000'000, 3, min_parallel_work) == 3);
}

TEST_CASE("parallel_for lets a thread that has finished take over from one that is held up") {
  Context context{.threads = 2};
  std::atomic<int> done = 0;
  std::atomic<int> by_first = 0;
  parallel_for(context, 64, 16 * min_parallel_work, [&](std::int64_t begin, std::int64_t end) {
    // Without help, this would wait until its patience ends, and then do 16 more.
    for (int patience = 0; begin == 0 && done < 48 && patience < 10'000; ++patience) {
      usleep(1000);
    }
    done += static_cast<int>(end - begin);
    by_first += omp_get_thread_num() == 0 ? static_cast<int>(end - begin) : 0;
    return 0;
  });
  CHECK(done == 64);
  CHECK(by_first == 16);
}

TEST_CASE("parallel_for gathers the status of every thread") {
  Context context{.threads = 3};
  const auto fail = [](std::int64_t begin, std::int64_t) { return static_cast<int>(begin); };
  CHECK(parallel_for(context, 3, min_parallel_work, fail) ==
        (index_out_of_range | division_by_zero));
}

TEST_CASE("parallel_for inside a parallel region stays on its thread") {
  Context context{.threads = 2};
  const auto nested = [](std::int64_t, std::int64_t) {
    return threads_of(4, 100, min_parallel_work);
  };
  CHECK(parallel_for(context, 2, min_parallel_work, nested) == 1);
}

// TSan does not support threads in a forked child.
#ifndef __SANITIZE_THREAD__
TEST_CASE("parallel_for works on both sides of a fork") {
  REQUIRE(threads_of(2, 100, min_parallel_work) == 2);
  // Those of a larger team may still be ending. GCC 12's ASan does not guard its allocator against
  // a fork, so the child would wait for a lock that one of them held.
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  for (int patience = 0; threads() > 2 && patience < 2000; ++patience) {
    usleep(1000);
  }
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(threads_of(2, 100, min_parallel_work));
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 2);
  CHECK(threads_of(2, 100, min_parallel_work) == 2);
}
#endif

}  // namespace
}  // namespace hostjit::runtime
