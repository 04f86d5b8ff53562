// The library's log: silent unless HOSTJIT_LOG names a level, such as `debug`.
#pragma once

#include <chrono>
#include <string_view>

namespace hostjit {

// For a fault that no caller is left to hear of. It goes to standard error whatever the level.
void warn(std::string_view message);

// For a fault that costs only time.
void log_warning(std::string_view message);
// At the debug level.
void log_time(std::string_view phase, std::chrono::duration<double, std::milli> time);

// Logs, at the debug level, how long each phase of a job took.
class PhaseTimer {
 public:
  // The phase has just ended, and the next begins.
  void lap(std::string_view phase);

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace hostjit
