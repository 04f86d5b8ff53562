// Ctrl-C during a call.
#pragma once

#include <csignal>

#include "hostjit/executable.hpp"

namespace hostjit::cli {

// While one exists, the first Ctrl-C ends the call at a loop, which the message then shows. A
// second one ends the process, as it does at other times.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  // Throws `CancelledError`.
  std::vector<Datum> call(const Executable& executable, std::span<const Datum> arguments) const;

 private:
  CallOptions options_;
  struct sigaction previous_{};
};

}  // namespace hostjit::cli
