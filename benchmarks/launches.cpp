// Host time per kernel launch against a driver that does nothing, beside a plain C++ loop that
// makes the same calls.
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <hostjit/hostjit.hpp>

namespace {

using namespace hostjit;
using Launch = int (*)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       void*, void**, void**);

constexpr std::int64_t rows = 64;
constexpr int rounds = 200;

// Softmaxes down the columns and along the rows in turn, no two of which can share a kernel.
std::string steps(const std::string& first, int count) {
  std::string text = fmt::format("%v0 = softmax({}, dim=0)\n", first);
  for (int step = 1; step < count; ++step) {
    text += fmt::format("%v{} = softmax(%v{}, dim={})\n", step, step - 1, step % 2);
  }
  return text;
}

std::string straight(const std::string& size, int launches) {
  return fmt::format("func @f(%x: f32[{}, 64]) {{\n{}return %v{}\n}}", size, steps("%x", launches),
                     launches - 1);
}

std::string looped(const std::string& size, int launches) {
  return fmt::format(
      "func @f(%x: f32[{}, 64]) {{\n%y = for %i in range(0, {}, 1) carry(%a = %x) {{\n{}"
      "yield %v9\n}}\nreturn %y\n}}",
      size, launches / 10, steps("%a", 10));
}

Launch find_launch() {
  using Lookup = int (*)(const char*, void**, int, std::uint64_t, int*);
  void* launch = nullptr;
  reinterpret_cast<Lookup>(dlsym(dlopen(NULL_DRIVER, RTLD_NOW), "cuGetProcAddress_v2"))(
      "cuLaunchKernel", &launch, 12000, 0, nullptr);
  return reinterpret_cast<Launch>(launch);
}

// What one would write by hand: the grid from the size, two pointers and the size, and a check.
[[gnu::noinline]] void plain_loop(Launch launch, void* const* kernels, void* stream,
                                  std::int64_t data, std::int64_t size, int launches) {
  for (int step = 0; step < launches; ++step) {
    std::array<std::int64_t, 3> words{data, data, size};
    void* parameter = words.data();
    if (launch(kernels[step % 2], static_cast<unsigned>((size + 3) / 4), 1, 1, 128, 1, 1, 0, stream,
               &parameter, nullptr) != 0) {
      std::abort();
    }
  }
}

// The least time of each, in nanoseconds, with the rounds interleaved.
std::vector<double> time_all(const std::vector<std::function<void()>>& jobs) {
  constexpr int calls = 20;
  std::vector<double> least(jobs.size(), 1e18);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) {
        jobs[job]();
      }
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      least[job] = std::min(least[job], taken.count() / calls);
    }
  }
  return least;
}

// The time per launch is the difference between a long call and a short one.
void compare(const std::string& label, std::string (*text)(const std::string&, int),
             const std::string& size) {
  constexpr int few = 10;
  constexpr int many = 210;
  void* data = std::bit_cast<void*>(std::uintptr_t{1} << 41);
  const std::array<Datum, 1> arguments{
      Tensor(DType::f32, data, std::array{rows, rows}, {}, {}, {Device::Kind::cuda})};
  const std::array<void*, 2> kernels{data, data};
  std::vector<std::function<void()>> jobs;
  for (const int launches : {few, many}) {
    jobs.emplace_back([&, launches, launch = find_launch()] {
      plain_loop(launch, kernels.data(), nullptr, std::bit_cast<std::int64_t>(data), rows,
                 launches);
    });
    for (const bool graphs : {false, true}) {
      jobs.emplace_back([&, function = compile(parse(text(size, launches)),
                                               {.device = "cuda", .cuda = {.graphs = graphs}})] {
        function(arguments);
      });
    }
  }
  const std::vector<double> times = time_all(jobs);
  const auto each = [&](std::size_t job) { return (times[job + 3] - times[job]) / (many - few); };
  fmt::print("| {} | {:.2f} | {:.2f} | {:.2f}x | {:.1f} | {:.0f} |\n", label, each(0), each(1),
             each(1) / each(0), each(2), times[1] - few * each(1));
}

}  // namespace

int main() try {
  setenv("HOSTJIT_CUDA_DRIVER", NULL_DRIVER, 1);
  fmt::print(
      "| program | C++ (ns a launch) | hostjit | ratio | recording for a graph | ns a call |\n"
      "|---|---|---|---|---|---|\n");
  compare("straight, static sizes", straight, "64");
  compare("straight, symbolic sizes", straight, "B");
  compare("a loop, static sizes", looped, "64");
  compare("a loop, symbolic sizes", looped, "B");
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
