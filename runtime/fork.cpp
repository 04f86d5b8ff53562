#include "runtime/fork.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "runtime/cpu/matmul/blas.hpp"
#include "runtime/cpu/threads.hpp"
#include "runtime/exit.hpp"
#include "runtime/idle_workspaces.hpp"

namespace hostjit::runtime {
namespace {

struct Process {
  // A fork is the writer, and goes first: compilations that overlap would hold it off for ever.
  pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  std::atomic<std::uint32_t> generation = 1;
};

Process& process() {
  static constinit Process instance;
  return instance;
}

int& delays_of_this_thread() {
  thread_local int count = 0;
  return count;
}

// In this order, since a holder of each may need the next.
void before_fork() {
  pthread_rwlock_wrlock(&process().gate);
  pause_blas();
  pause_workspaces();
  end_idle_team();
}

void resume() {
  resume_workspaces();
  resume_blas();
}

void in_parent() {
  resume();
  pthread_rwlock_unlock(&process().gate);
}

void in_child() {
  resume();
  // It records its writer's thread id, which has changed, and waiters that are gone.
  process().gate = Process().gate;
  ++process().generation;
  forget_parent_threads();
  forget_parent_exit_delays();
}

}  // namespace

void survive_fork() {
  // Unlike the guard of a static, this starts again in a child that was forked in the midst of it.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(before_fork, in_parent, in_child); });
}

std::uint32_t process_generation() { return process().generation.load(std::memory_order_relaxed); }

ForkDelay::ForkDelay() {
  survive_fork();
  if (delays_of_this_thread()++ == 0) {
    pthread_rwlock_rdlock(&process().gate);
  }
}

ForkDelay::~ForkDelay() {
  if (--delays_of_this_thread() == 0) {
    pthread_rwlock_unlock(&process().gate);
  }
}

void Turns::lock(const std::function<void()>& while_waiting) {
  constexpr timespec patience{.tv_sec = 0, .tv_nsec = 5'000'000};
  const std::uint32_t generation = process_generation();
  while (held_in_.exchange(generation) == generation) {
    if (while_waiting) {
      while_waiting();
    }
    ++waiters_;
    syscall(SYS_futex, &held_in_, FUTEX_WAIT_PRIVATE, generation, &patience);
    --waiters_;
  }
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

void Turns::unlock() {
  holder_.store({}, std::memory_order_relaxed);
  held_in_ = 0;
  if (waiters_ > 0) {
    syscall(SYS_futex, &held_in_, FUTEX_WAKE_PRIVATE, 1);
  }
}

bool Turns::is_held_by_this_thread() const {
  return held_in_ == process_generation() &&
         holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
}

}  // namespace hostjit::runtime
