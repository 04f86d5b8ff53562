// How many threads there are to use, and how the calls in progress share them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace hostjit::runtime {

// The least of the process's affinity, its cgroup's quota, and what OpenMP offers the calling
// thread. The first two are read when first needed, and again in a child of `fork`.
int default_threads();

// The processors' worth of time that the process's cgroups (version 1 or 2) allow, rounded up.
// `root` is where `proc` and `sys` lie.
std::optional<int> cgroup_processors(const std::filesystem::path& root = "/");

// Whether the process could map that much more memory now. OpenBLAS and libgomp do not survive a
// failure to, so they are not asked for what is sure to fail.
bool can_map(std::size_t bytes);

// The threads of a team of `wanted`, or fewer if there is no room for the stacks of new ones.
int startable_threads(int wanted);

// Whether such a team would outnumber the processors, with those that other threads have led, or
// with a call that has lately run beside another. libgomp's workers then either sleep between jobs,
// or spin on a processor that another call needs.
bool is_crowded(int team);

// A call's place among those that have parallel work, from its first such work to its end.
class ThreadClaim {
 public:
  ThreadClaim() = default;
  ThreadClaim(const ThreadClaim&) = delete;
  ThreadClaim& operator=(const ThreadClaim&) = delete;
  ~ThreadClaim();

  // This call's equal part of `budget` as things stand. It always has its own thread.
  int share_of(int budget);

 private:
  std::uint32_t generation_ = 0;  // of the process in which it was counted
};

// Before `fork`: in the child, libgomp would wait for ever on this thread's team. Once it has
// ended, both processes start a new one.
void end_idle_team();
// For a child of `fork`, which has none of the other callers and may be given other processors.
void forget_parent_threads();

}  // namespace hostjit::runtime
