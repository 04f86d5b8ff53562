#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/threads.hpp"

namespace hostjit::runtime {
namespace {

// How many ranges the items came in, or -1 unless each item came exactly once.
int ranges_of(std::int64_t threads, std::int64_t items, std::int64_t work_per_item) {
  Context context{.threads = threads};
  std::vector<int> visits(items);
  std::atomic<int> ranges = 0;
  parallel_for(context, items, work_per_item, [&](std::int64_t begin, std::int64_t end) {
    ++ranges;
    for (std::int64_t item = begin; item < end; ++item) {
      ++visits[item];
    }
    return 0;
  });
  return std::ranges::count(visits, 1) == items ? ranges.load() : -1;
}

TEST_CASE("parallel_for visits each item once, on as many threads as the work pays for") {
  CHECK(ranges_of(4, 0, min_parallel_work) == 0);
  CHECK(ranges_of(4, min_parallel_work - 1, 1) == 1);
  CHECK(ranges_of(4, min_parallel_work, 1) == 2);
  CHECK(ranges_of(4, 1001, min_parallel_work) == 4);
  CHECK(ranges_of(4, 3, min_parallel_work) == 3);
  CHECK(ranges_of(1, 1001, min_parallel_work) == 1);
  CHECK(ranges_of(4, 1024, std::int64_t{1} << 62) == 4);
  CHECK(ranges_of(0, 1024, min_parallel_work) == default_threads());
  CHECK(ranges_of(1'000'000'000'000, 3, min_parallel_work) == 3);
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
    return ranges_of(4, 100, min_parallel_work);
  };
  CHECK(parallel_for(context, 2, min_parallel_work, nested) == 1);
}

// TSan does not support threads in a forked child.
#ifndef __SANITIZE_THREAD__
TEST_CASE("parallel_for works on both sides of a fork") {
  REQUIRE(ranges_of(2, 100, min_parallel_work) == 2);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(ranges_of(2, 100, min_parallel_work));
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 2);
  CHECK(ranges_of(2, 100, min_parallel_work) == 2);
}
#endif

}  // namespace
}  // namespace hostjit::runtime
