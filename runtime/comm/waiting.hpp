// Waiting for a library that can only be asked.
#pragma once

#include <chrono>
#include <thread>

namespace hostjit {

// Asks until `is_done` says so, or gives false at the deadline. MPI moves data only while it is
// being asked, so the thread sleeps only once a wait has proved long.
template <typename Question>
bool ask_until(std::chrono::steady_clock::time_point deadline, const Question& is_done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= deadline) {
      return false;
    }
    now - start < 200ms ? std::this_thread::yield() : std::this_thread::sleep_for(50us);
  }
  return true;
}

}  // namespace hostjit
