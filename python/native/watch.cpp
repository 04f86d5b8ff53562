#include "watch.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <ctime>
#include <limits>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

namespace hostjit::python {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto tiny_call = 20us;
// PyTorch gives up the GIL whenever it frees a tensor, so keeping it saves its callers less.
constexpr auto tiny_torch_call = 4us;
// A tiny call is timed only now and then, since the clock would be a part of its cost.
constexpr std::uint32_t calls_per_timing = 16;
// One slow call may only have been preempted.
constexpr int most_surprises = 2;
// A loop that was expected to be tiny gives up the GIL after this long.
constexpr auto longest_hold = 1ms;
constexpr auto signal_interval = 50ms;
constexpr std::int64_t unknown_weight = std::numeric_limits<std::int64_t>::max();

// Shared with the scopes inside it, and with the calls that it covers.
struct Limits {
  std::atomic<bool> cancelled = false;
  std::optional<Clock::time_point> deadline;
  std::shared_ptr<const Limits> outer;

  bool is_cancelled() const {
    for (const Limits* each = this; each != nullptr; each = each->outer.get()) {
      if (each->cancelled.load(std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }
};

struct CancelScope {
  std::shared_ptr<Limits> limits = std::make_shared<Limits>();
  std::optional<Clock::duration> timeout;
  nb::object token;
};

// A context variable, so that a scope follows its asyncio task, also into `asyncio.to_thread`.
PyObject* current_scope_variable() {
  static PyObject* const variable = PyContextVar_New("hostjit.CancelScope", nullptr);
  return variable;
}

std::shared_ptr<const Limits> current_limits() {
  PyObject* scope = nullptr;
  if (PyContextVar_Get(current_scope_variable(), nullptr, &scope) != 0) {
    throw nb::python_error();
  }
  return scope != nullptr ? nb::inst_ptr<CancelScope>(nb::steal(scope))->limits : nullptr;
}

void start_scope(CancelScope* self, nb::handle timeout) {
  // Any longer is for ever, and would overflow the clock.
  constexpr double most_seconds = 1e9;
  double seconds = most_seconds;
  if (!timeout.is_none() && (!nb::try_cast(timeout, seconds) || std::isnan(seconds))) {
    throw ArgumentError("timeout must be a number of seconds, or None");
  }
  new (self) CancelScope;
  if (seconds < most_seconds) {
    self->timeout = std::chrono::duration_cast<Clock::duration>(
        std::chrono::duration<double>(std::max(seconds, 0.0)));
  }
}

nb::handle enter_scope(nb::handle_t<CancelScope> self) {
  CancelScope& scope = *nb::inst_ptr<CancelScope>(self);
  if (scope.token.is_valid()) {
    throw Error("a CancelScope can be entered only once");
  }
  Limits& limits = *scope.limits;
  limits.outer = current_limits();
  limits.deadline = limits.outer != nullptr ? limits.outer->deadline : std::nullopt;
  if (scope.timeout) {
    limits.deadline =
        std::min(Clock::now() + *scope.timeout, limits.deadline.value_or(Clock::time_point::max()));
  }
  scope.token = nb::steal(PyContextVar_Set(current_scope_variable(), self.ptr()));
  if (!scope.token.is_valid()) {
    throw nb::python_error();
  }
  return self;
}

void leave_scope(CancelScope& scope, const nb::args& /*exception*/) {
  const nb::object token = std::exchange(scope.token, nb::none());
  if (!token.is_valid()) {
    throw Error("this CancelScope has not been entered");
  }
  if (PyContextVar_Reset(current_scope_variable(), token.ptr()) != 0) {
    throw nb::python_error();
  }
}

// A few times cheaper than the exact clock, and a loop may ask on every iteration.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// What the work of a call usually grows with. Strided arguments may need a compilation first.
std::int64_t weight_of(std::span<const Datum> arguments) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  std::int64_t weight = 0;
  for (const Datum& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) {
      if (!tensor->is_dense()) {
        return unknown_weight;
      }
      weight += std::min(tensor->element_count(), most);
    } else if (const auto* integer = std::get_if<std::int64_t>(&argument)) {
      weight += std::abs(std::clamp(*integer, -most, most));
    }
  }
  return weight;
}

class Run {
 public:
  explicit Run(const Limits* limits) : limits_(limits) {}

  void release_gil() {
    if (!released_) {
      released_.emplace();
    }
  }

  void acquire_gil() { released_.reset(); }

  bool should_stop() {
    // The first time is the start of the call, which may well have no loop.
    // Other threads ask from a `stream_for`, and have no say over the GIL.
    if (std::this_thread::get_id() == caller_ && std::exchange(started_, true)) {
      attend();
    }
    return limits_ != nullptr && limits_->is_cancelled();
  }

 private:
  void attend() {
    const std::chrono::nanoseconds now = coarse_time();
    since_ = since_.value_or(now);
    if (now - *since_ >= longest_hold) {
      release_gil();
    }
    // Python runs signal handlers only on its main thread, which is the first of the process.
    if (now - *since_ >= signal_interval) {
      since_ = now;
      if (gettid() == getpid()) {
        acquire_gil();
        if (PyErr_CheckSignals() != 0) {
          // Other lanes of a `stream_for` may need the GIL before the call can end.
          const std::exception_ptr interruption = std::make_exception_ptr(nb::python_error());
          release_gil();
          std::rethrow_exception(interruption);
        }
        release_gil();
      }
    }
  }

  const Limits* limits_;
  std::optional<GilReleased> released_;
  std::thread::id caller_ = std::this_thread::get_id();
  bool started_ = false;
  std::optional<std::chrono::nanoseconds> since_;
};

}  // namespace

std::vector<Datum> CallWatch::call(const Executable& executable, std::span<const Datum> arguments,
                                   Stream stream) {
  const std::shared_ptr<const Limits> limits = current_limits();
  Run run(limits.get());
  const CallOptions options{.stream = stream,
                            .deadline = limits != nullptr ? limits->deadline : std::nullopt,
                            .should_stop = [&run] { return run.should_stop(); }};
  const std::int64_t weight = may_block_ ? unknown_weight : weight_of(arguments);
  const bool is_tiny = weight <= tiny_weight_;
  const bool is_timed =
      weight != unknown_weight && (!is_tiny || surprises_ > 0 || ++calls_ % calls_per_timing == 0);
  if (!is_tiny) {
    run.release_gil();
  }
  std::vector<Datum> results;
  std::exception_ptr failure;
  const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
  try {
    results = executable.call(arguments, options);
  } catch (...) {
    failure = std::current_exception();
  }
  const bool was_tiny =
      is_timed && Clock::now() - start <= (gives_torch_ ? tiny_torch_call : tiny_call);
  run.acquire_gil();
  if (failure) {
    std::rethrow_exception(failure);
  }
  if (is_timed) {
    learn(weight, was_tiny);
  }
  return results;
}

void CallWatch::learn(std::int64_t weight, bool was_tiny) {
  if (was_tiny) {
    tiny_weight_ = std::max(tiny_weight_, weight);
    surprises_ = 0;
  } else if (weight <= tiny_weight_ && ++surprises_ > most_surprises) {
    tiny_weight_ = weight - 1;
    surprises_ = 0;
  }
}

void define_cancel_scope(nb::module_& module) {
  nb::class_<CancelScope>(module, "CancelScope", nb::is_final(), nb::is_weak_referenceable(),
                          "Calls made inside `with CancelScope(timeout)` raise CancelledError once "
                          "that many seconds have passed, or it has been cancelled.")
      .def("__init__", start_scope, nb::arg("timeout").none() = nb::none())
      .def("__enter__", enter_scope)
      .def("__exit__", leave_scope)
      .def(
          "cancel", [](const CancelScope& scope) { scope.limits->cancelled = true; },
          "Ends the scope's calls, now and later. Any thread may call it.");
}

}  // namespace hostjit::python
