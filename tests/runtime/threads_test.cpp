#include "runtime/cpu/threads.hpp"

#include <doctest/doctest.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace hostjit::runtime {
namespace {

TEST_CASE("the quota is the least of a cgroup's and its ancestors', rounded up") {
  struct Case {
    const char* groups;
    std::map<std::string, std::string> files;
    std::optional<int> processors;
  };
  const Case cases[] = {
      {"0::/\n", {}, std::nullopt},
      {"0::/\n", {{"cpu.max", "max 100000\n"}}, std::nullopt},
      {"0::/\n", {{"cpu.max", "150000 100000\n"}}, 2},
      {"0::/a/b:c\n", {{"a/cpu.max", "300000 100000\n"}, {"a/b:c/cpu.max", "800000 100000\n"}}, 3},
      {"5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n",
       {{"cpu,cpuacct/cpu.cfs_quota_us", "5000\n"}, {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}},
       1},
      {"1:cpu:/\n0::/\n",
       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
       std::nullopt},
  };
  const auto root =
      std::filesystem::temp_directory_path() / ("hostjit-cgroup-" + std::to_string(getpid()));
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  for (const Case& each : cases) {
    write("proc/self/cgroup", each.groups);
    for (const auto& [path, text] : each.files) {
      write("sys/fs/cgroup/" + path, text);
    }
    CHECK(cgroup_processors(root) == each.processors);
    std::filesystem::remove_all(root);
  }
}

TEST_CASE("the default follows OpenMP's offer, and the affinity") {
  const int offered = omp_get_max_threads();
  omp_set_num_threads(1);
  CHECK(default_threads() == 1);
  omp_set_num_threads(4096);
  cpu_set_t all;
  REQUIRE(sched_getaffinity(0, sizeof(all), &all) == 0);
  CHECK(default_threads() == std::min(CPU_COUNT(&all), cgroup_processors().value_or(4096)));
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
  forget_parent_threads();
  CHECK(default_threads() == 1);
  sched_setaffinity(0, sizeof(all), &all);
  forget_parent_threads();
  omp_set_num_threads(offered);
}

TEST_CASE("calls in progress share one budget of threads") {
  ThreadClaim first;
  CHECK(first.share_of(8) == 8);
  {
    std::vector<ThreadClaim> others(9);
    CHECK(others[0].share_of(8) == 4);
    CHECK(first.share_of(8) == 4);
    for (ThreadClaim& other : others) {
      other.share_of(8);
    }
    CHECK(first.share_of(8) == 1);
  }
  CHECK(first.share_of(8) == 8);
}

TEST_CASE("the processors count as crowded for a while after two calls have met") {
  const int team = default_threads();
  const auto call_alone = [&](int count) {
    for (int call = 0; call < count; ++call) {
      ThreadClaim().share_of(team);
    }
  };
  call_alone(100);
  CHECK(!is_crowded(team));
  {
    ThreadClaim first;
    first.share_of(team);
    call_alone(1);
  }
  call_alone(10);
  CHECK(is_crowded(team));
  call_alone(100);
  CHECK(!is_crowded(team));
}

}  // namespace
}  // namespace hostjit::runtime
