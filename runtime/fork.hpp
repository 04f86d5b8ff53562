// Keeping the library usable in a child of `fork`, which has only the thread that forked. Before a
// fork, short work that holds locks is waited for; a lock that may be held for long is one that the
// child can take over.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>

namespace hostjit::runtime {

// Installs the handlers, once.
void survive_fork();

// Starts at 1, and is one more in a child than in its parent.
std::uint32_t process_generation();

// While one exists, other threads wait to fork. For work in LLVM, whose locks are out of reach.
// They nest. Its holder must not wait for a thread that makes another.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

// A mutex that is free in a child of `fork`, whichever of the parent's threads held it.
class Turns {
 public:
  void lock() { lock({}); }
  // Calls `while_waiting`, which may throw, every few milliseconds.
  void lock(const std::function<void()>& while_waiting);
  void unlock();
  bool is_held_by_this_thread() const;

 private:
  std::atomic<std::uint32_t> held_in_ = 0;  // the holder's generation, or zero
  std::atomic<std::uint32_t> waiters_ = 0;
  std::atomic<std::thread::id> holder_;
};

}  // namespace hostjit::runtime
