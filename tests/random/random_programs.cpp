// Checks the compiler on a range of random programs. Exits with 1 if any of them shows a fault.
#include <fmt/format.h>
#include <cstdlib>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <ctime>

#include "hostjit/device.hpp"
#include "random/differential.hpp"
#include "random/on_gpu.hpp"

namespace hostjit::testing {
namespace {

struct Request {
  std::uint64_t first = 0;
  std::uint64_t count = 100;
  std::uint64_t progress = 1000;
  std::string device = "cpu";
  bool quick = false;
  bool brief = false;
  bool print = false;
};

std::string describe(const Call& call) {
  std::vector<std::string> parts;
  for (const auto& argument : call.arguments) {
    if (const auto* view = std::get_if<Call::View>(&argument)) {
      parts.push_back(fmt::format("storage {} + {}, sizes [{}], strides [{}]", view->storage,
                                  view->offset, fmt::join(view->shape, ", "),
                                  fmt::join(view->strides, ", ")));
    } else {
      parts.push_back(std::visit([](auto value) { return fmt::format("{}", value); },
                                 std::get<Number>(argument)));
    }
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

void print_sample(std::uint64_t seed) {
  const Sample sample = generate(seed);
  fmt::print("// seed {}\n", seed);
  for (std::size_t number = 0; number < sample.calls.size(); ++number) {
    fmt::print("// call {}: {}\n", number, describe(sample.calls[number]));
  }
  fmt::print("{}", sample.text);
}

int check(const Request& request) {
  const Device device = device_named(request.device);
  Tally tally;
  std::uint64_t failures = 0;
  for (std::uint64_t done = 1; done <= request.count; ++done) {
    const std::uint64_t seed = request.first + done - 1;
    if (request.print) {
      print_sample(seed);
      continue;
    }
    if (const auto finding =
            device.is_cpu() ? check_seed(seed, request.quick ? Effort::quick : Effort::full, tally)
                            : check_seed_on_gpu(seed, device, tally)) {
      ++failures;
      fmt::print("FAILED seed {} at {}: {}\n", seed, finding->stage, finding->message);
      if (!request.brief) {
        print_sample(seed);
        fmt::print("// the last text that was printed\n{}\n", finding->text);
      }
    }
    if (done % request.progress == 0 || done == request.count) {
      fmt::print(
          "seeds {} to {}: {} failed; {} operations, {} kernels, {} calls of which {} end in an "
          "error; {:.1f} ms of CPU a program\n",
          request.first, seed, failures, tally.operations, tally.kernels, tally.calls,
          tally.failing_calls,
          1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC / static_cast<double>(done));
    }
    std::fflush(stdout);
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace hostjit::testing

int main(int argc, char** argv) try {
  setenv("HOSTJIT_CACHE", "0", 1);
  hostjit::testing::Request request;
  CLI::App app("Compares the interpreter, each pass and the JIT on random programs.");
  app.add_option("--first", request.first, "The first seed");
  app.add_option("--count", request.count, "The number of seeds");
  app.add_option("--progress", request.progress, "Seeds between progress lines; 1 locates a crash")
      ->check(CLI::PositiveNumber);
  app.add_option("--device", request.device, "With cuda, compare a GPU with the interpreter");
  app.add_flag("--quick", request.quick, "One pipeline a seed, and fewer checks between passes");
  app.add_flag("--brief", request.brief, "Leave the program out of a failure's report");
  app.add_flag("--print", request.print, "Only print the programs");
  CLI11_PARSE(app, argc, argv);
  return hostjit::testing::check(request);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
