// Letting the process exit while other threads use the library. `exit` destroys the statics of LLVM
// and unmaps the buffers of BLAS, so it first waits for the threads that are inside either.
#pragma once

namespace hostjit::runtime {

// While one exists, other threads wait to exit. It is false if one of them has begun to, and its
// holder must then stay out of both libraries. They nest.
class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  explicit operator bool() const { return is_in_time_; }

  // For work that has no other way: if it is too late, waits for the end of the process. If that
  // does not come, as when an exit handler joins this thread, it throws an `Error`.
  void require() const;

 private:
  bool is_in_time_;
};

// For a child of `fork`, which has none of the other threads.
void forget_parent_exit_delays();

}  // namespace hostjit::runtime
