#include "runtime/cpu/threads.hpp"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <string>
#include <utility>

#include "runtime/fork.hpp"

namespace hostjit::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int claims_to_forget = 64;

// The processors belong to the process, and so does this.
struct Budget {
  std::atomic<int> processors = 0;  // zero until it has been read
  std::atomic<int> claims = 0;
  std::atomic<int> workers = 0;  // of all teams
  // Set when two claims meet, and counted down by those that are alone.
  std::atomic<int> wariness = 0;
};

Budget& process_budget() {
  static constinit Budget instance;
  return instance;
}

// libgomp keeps a team of workers for each thread that has led one, until that thread ends.
struct OwnTeam {
  OwnTeam() = default;
  OwnTeam(const OwnTeam&) = delete;
  OwnTeam& operator=(const OwnTeam&) = delete;
  ~OwnTeam() { resize(0); }

  void resize(int count) { process_budget().workers += count - std::exchange(workers, count); }

  int workers = 0;
};

OwnTeam& own_team() {
  thread_local OwnTeam team;
  return team;
}

// A group with no limit says "max" or -1.
std::optional<int> quota_of(const fs::path& group, bool unified) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (unified) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(
      std::min<std::int64_t>((quota - 1) / period + 1, std::numeric_limits<int>::max()));
}

int affinity_processors() {
  // Where OpenMP binds threads to places, the main thread's mask shows only its own.
  cpu_set_t mask;
  if (omp_get_num_places() > 0 || sched_getaffinity(getpid(), sizeof(mask), &mask) != 0) {
    return omp_get_num_procs();
  }
  return CPU_COUNT(&mask);
}

}  // namespace

std::optional<int> cgroup_processors(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // Every ancestor limits it too. In a container, the mount may show only the group itself.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_of(root / "sys/fs/cgroup" / controllers / group, unified)) {
        least = std::min(*quota, least.value_or(*quota));
      }
      if (group.empty()) {
        break;
      }
    }
  }
  return least;
}

int default_threads() {
  int processors = process_budget().processors.load(std::memory_order_relaxed);
  if (processors == 0) {
    survive_fork();
    processors = affinity_processors();
    processors = std::min(processors, cgroup_processors().value_or(processors));
    process_budget().processors.store(processors, std::memory_order_relaxed);
  }
  return std::min(processors, omp_get_max_threads());
}

bool can_map(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

int startable_threads(int wanted) {
  OwnTeam& team = own_team();
  if (wanted > team.workers + 1) {
    pthread_attr_t defaults;
    std::size_t stack_bytes = 0;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack_bytes);
    pthread_attr_destroy(&defaults);
    // One stack more than is needed covers their guard pages and libgomp's own records.
    if (can_map(static_cast<std::size_t>(wanted - team.workers) * stack_bytes)) {
      team.resize(wanted - 1);
    }
  }
  return std::min(wanted, team.workers + 1);
}

bool is_crowded(int team) {
  const Budget& budget = process_budget();
  const int others = std::max(budget.workers.load(std::memory_order_relaxed) - own_team().workers,
                              budget.wariness.load(std::memory_order_relaxed) > 0 ? team : 0);
  return others > 0 && others + team > budget.processors.load(std::memory_order_relaxed);
}

ThreadClaim::~ThreadClaim() {
  if (generation_ != 0 && generation_ == process_generation()) {
    process_budget().claims.fetch_sub(1, std::memory_order_relaxed);
  }
}

int ThreadClaim::share_of(int budget) {
  std::atomic<int>& claims = process_budget().claims;
  if (generation_ != process_generation()) {
    generation_ = process_generation();
    std::atomic<int>& wariness = process_budget().wariness;
    if (claims.fetch_add(1, std::memory_order_relaxed) > 0) {
      wariness.store(claims_to_forget, std::memory_order_relaxed);
    } else if (wariness.load(std::memory_order_relaxed) > 0) {
      wariness.fetch_sub(1, std::memory_order_relaxed);
    }
  }
  return std::max(1, budget / claims.load(std::memory_order_relaxed));
}

void end_idle_team() {
  omp_pause_resource_all(omp_pause_soft);
  own_team().resize(0);
}

void forget_parent_threads() {
  process_budget().processors = 0;
  process_budget().claims = 0;
  process_budget().workers = 0;
}

}  // namespace hostjit::runtime
