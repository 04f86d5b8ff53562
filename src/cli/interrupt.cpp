#include "interrupt.hpp"

#include <atomic>

#include "hostjit/error.hpp"

namespace hostjit::cli {
namespace {

// A signal handler has nowhere else to leave word.
std::atomic<bool>& interrupted() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

}  // namespace

Interruptible::Interruptible() {
  options_.should_stop = [] { return interrupted().load(std::memory_order_relaxed); };
  sigaction(SIGINT, nullptr, &previous_);
  // A shell starts background jobs with it ignored.
  if (previous_.sa_handler != SIG_IGN) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { interrupted() = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, nullptr);
  }
}

Interruptible::~Interruptible() { sigaction(SIGINT, &previous_, nullptr); }

std::vector<Datum> Interruptible::call(const Executable& executable,
                                       std::span<const Datum> arguments) const {
  std::vector<Datum> results = executable.call(arguments, options_);
  if (options_.should_stop()) {
    throw CancelledError("the call was cancelled");
  }
  return results;
}

}  // namespace hostjit::cli
