// `hostjit bench`: what a program costs to compile and to call.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "arguments.hpp"
#include "commands.hpp"
#include "display.hpp"
#include "hostjit/communicator.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"
#include "interrupt.hpp"

namespace hostjit::cli {
namespace {

using Clock = std::chrono::steady_clock;

// For a run bounded by time: enough calls for a median, and not so many that their record is large.
constexpr std::int64_t fewest_calls = 3;
constexpr std::int64_t most_calls = 10'000'000;

struct Measurement {
  double first_call;
  std::vector<double> calls;  // sorted
  Stats stats;                // of the last call

  double percentile(std::size_t percent) const { return calls[calls.size() * percent / 100]; }
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Measurement measure(const Executable& executable, const std::vector<Datum>& arguments,
                    const Request& request) {
  if (executable.communicator() != nullptr && !request.calls) {
    throw Error("all ranks must make the same number of calls: give --calls");
  }
  const Interruptible interruptible;
  const auto time_call = [&] {
    const Clock::time_point start = Clock::now();
    interruptible.call(executable, arguments);
    synchronize(executable.device());
    return seconds_since(start);
  };
  Measurement measurement{.first_call = time_call()};
  std::vector<double>& calls = measurement.calls;
  const Clock::time_point start = Clock::now();
  while (std::ssize(calls) < request.calls.value_or(most_calls) &&
         (request.calls || std::ssize(calls) < fewest_calls ||
          seconds_since(start) < request.seconds)) {
    calls.push_back(time_call());
  }
  std::ranges::sort(calls);
  measurement.stats = executable.stats();
  return measurement;
}

void print_json(const Measurement& measurement) {
  const Stats& stats = measurement.stats;
  fmt::print(R"({{"compile_seconds": {}, "kernels": {}, "first_call_seconds": {}, "calls": {}, )"
             R"("latency_seconds": {}, "min_latency_seconds": {}, "p90_latency_seconds": {}, )"
             R"("allocations": {}, "peak_bytes": {}, "live_bytes": {}, "weight_bytes": {}}})"
             "\n",
             stats.compile_seconds, stats.kernels, measurement.first_call, measurement.calls.size(),
             measurement.percentile(50), measurement.percentile(0), measurement.percentile(90),
             stats.allocations, stats.peak_bytes, stats.live_bytes, stats.weight_bytes);
}

void print_table(const Measurement& measurement) {
  const Stats& stats = measurement.stats;
  fmt::print("compile      {}\n", seconds_text(stats.compile_seconds));
  fmt::print("kernels      {}\n", stats.kernels);
  fmt::print("first call   {}\n", seconds_text(measurement.first_call));
  fmt::print("latency      {} (median of {} calls; least {}, 90th percentile {})\n",
             seconds_text(measurement.percentile(50)), measurement.calls.size(),
             seconds_text(measurement.percentile(0)), seconds_text(measurement.percentile(90)));
  fmt::print("allocations  {} in a warm call\n", stats.allocations);
  fmt::print("peak bytes   {} ({})\n", stats.peak_bytes, bytes_text(stats.peak_bytes));
  fmt::print("live bytes   {}\n", stats.live_bytes);
  fmt::print("weight bytes {} ({})\n", stats.weight_bytes, bytes_text(stats.weight_bytes));
}

}  // namespace

void bench_command(const Request& request) {
  const Program program = load(request.file, request.entry);
  const Executable executable = compile(program, request.options);
  std::vector<Datum> arguments = Arguments(program, request).complete();
  for (Datum& argument : arguments) {
    auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->device() != executable.device()) {
      *tensor = copy_to(*tensor, executable.device());
    }
  }
  const Measurement measurement = measure(executable, arguments, request);
  executable.check_calls();
  (request.json ? print_json : print_table)(measurement);
  print_profile(executable, request);
}

void print_profile(const Executable& executable, const Request& request) {
  for (const OperationTime& time : executable.profile()) {
    fmt::print(stderr, "{:>10} in {:>6} runs  {}:{}: {}\n", seconds_text(time.seconds), time.runs,
               request.file, time.lines.front(), time.operations);
  }
}

}  // namespace hostjit::cli
