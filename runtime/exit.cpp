#include "runtime/exit.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "hostjit/error.hpp"

namespace hostjit::runtime {
namespace {

using namespace std::chrono_literals;

// No exit takes this long, unless it is waiting for the thread that waits for it.
constexpr auto longest_exit = 10s;

struct Process {
  std::atomic<bool> is_exiting = false;
  std::atomic<int> delaying_threads = 0;
};

struct Thread {
  int delays = 0;
  bool is_exiting = false;
};

Process& process() {
  static constinit Process instance;
  return instance;
}

Thread& this_thread() {
  thread_local constinit Thread instance;
  return instance;
}

void begin_exit() {
  this_thread().is_exiting = true;
  process().is_exiting = true;
  // A signal's handler may call `exit` from inside a delay.
  while (process().delaying_threads > (this_thread().delays > 0 ? 1 : 0)) {
    std::this_thread::sleep_for(1ms);
  }
}

// LLVM makes some statics when it first needs them, and they go before any handler that was
// registered earlier. Only the destructors of the exiting thread's own variables are sure to come
// first, and the main thread's run at no other time.
bool watch_main_thread() noexcept {
  struct Watch {
    ~Watch() { begin_exit(); }
  };
  if (gettid() == getpid()) {
    thread_local const Watch watch;
  }
  return true;
}

// The handler is for an exit from another thread.
[[maybe_unused]] const bool is_watching = watch_main_thread() && std::atexit(begin_exit) == 0;

}  // namespace

ExitDelay::ExitDelay() {
  [[maybe_unused]] thread_local const bool has_looked = watch_main_thread();
  Thread& thread = this_thread();
  if (thread.delays == 0) {
    ++process().delaying_threads;
  }
  is_in_time_ = thread.delays > 0 || thread.is_exiting || !process().is_exiting;
  if (is_in_time_) {
    ++thread.delays;
  } else {
    --process().delaying_threads;
  }
}

ExitDelay::~ExitDelay() {
  if (is_in_time_ && --this_thread().delays == 0) {
    --process().delaying_threads;
  }
}

void ExitDelay::require() const {
  if (!is_in_time_) {
    std::this_thread::sleep_for(longest_exit);
    throw Error("nothing can be compiled while the process exits");
  }
}

void forget_parent_exit_delays() {
  process().is_exiting = this_thread().is_exiting;
  process().delaying_threads = this_thread().delays > 0 ? 1 : 0;
}

}  // namespace hostjit::runtime
