// What a framework or a server pays for programs and executables. `embedding.py` runs this.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <hostjit/hostjit.hpp>
#include <thread>
#include <vector>

namespace {

using namespace hostjit;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double resident_mib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

long mapping_count() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// Each `number` gives other code, whose result on ones is known.
Program small_program(int number) {
  return parse(fmt::format(
      "func @f(%x: f32[B, 64]) {{ %a = add(%x, {}.0) %s = sum(%a, dims=[1]) return %s }}", number));
}

Tensor ones(std::int64_t rows) {
  Tensor tensor = Tensor::empty(DType::f32, std::array<std::int64_t, 2>{rows, 64});
  std::fill_n(static_cast<float*>(tensor.data()), tensor.element_count(), 1.0F);
  return tensor;
}

void run_checked(const Executable& executable, const Tensor& input, int number) {
  const Tensor sums = std::get<Tensor>(executable({input})[0]);
  if (*static_cast<const float*>(sums.data()) != 64.0F * static_cast<float>(number + 1)) {
    throw std::runtime_error("a wrong result");
  }
}

double per_second(int threads, double seconds, const std::function<void()>& work) {
  std::atomic<double> done = 0;
  const Clock::time_point start = Clock::now();
  const auto repeat = [&] {
    double count = 0;
    for (; seconds_since(start) < seconds; ++count) {
      work();
    }
    done += count;
  };
  {
    std::vector<std::jthread> team(static_cast<std::size_t>(threads));
    std::ranges::generate(team, [&] { return std::jthread(repeat); });
  }
  return done / seconds_since(start);
}

// The two take turns, so that noise falls on both alike. Each gives its best.
void compare(std::string_view what, int few, int many, const std::function<void()>& work) {
  double with_few = 0;
  double with_many = 0;
  for (int turn = 0; turn < 3; ++turn) {
    with_few = std::max(with_few, per_second(few, 1, work));
    with_many = std::max(with_many, per_second(many, 1, work));
  }
  fmt::print("{}: {:.1f} a second from {} threads, {:.1f} from {}: {:.2f}x\n", what, with_many,
             many, with_few, few, with_many / with_few);
}

void copies(const Program& model) {
  std::vector<Program> kept(1000);
  const double before = resident_mib();
  const Clock::time_point start = Clock::now();
  std::ranges::fill(kept, model);
  const double copy_seconds = seconds_since(start) / 1000;
  fmt::print("copy: {:.3f} us; 1,000 copies take {:.2f} MiB\n", 1e6 * copy_seconds,
             resident_mib() - before);
  fmt::print("copy with its map of values: {:.3f} ms\n", 1e3 / per_second(1, 0.2, [&] {
                                                           std::map<Value, Value> new_values;
                                                           copy_of(model, new_values);
                                                         }));
  fmt::print("copy and edit, which clones the body: {:.3f} ms\n", 1e3 / per_second(1, 0.2, [&] {
                                                                    Program copy = model;
                                                                    erase(copy, {});
                                                                  }));
}

void compilers(const Program& model) {
  const Program small = small_program(1);
  compare("compile a small program", 1, 2, [&] { compile(small); });
  compare("compile the model, threads=1", 1, 2, [&] { compile(model, {.threads = 1}); });
  compare("compile the model, default threads", 1, 2, [&] { compile(model); });
}

void rounds(int count) {
  const Tensor input = ones(2);
  double before = 0;
  for (int round = 0; round < count; ++round) {
    before = round == 100 ? resident_mib() : before;
    run_checked(compile(small_program(round)), input, round);
  }
  fmt::print("{} rounds of compile, run and destroy: {:+.2f} MiB after the first 100\n", count,
             resident_mib() - before);
}

void live(int count) {
  const Tensor input = ones(2);
  std::vector executables{compile(small_program(0))};
  executables.reserve(static_cast<std::size_t>(count));
  const double before = resident_mib();
  const long mappings = mapping_count();
  for (int number = 1; number < count; ++number) {
    executables.push_back(compile(small_program(number)));
  }
  for (int number = 0; const Executable& executable : executables) {
    run_checked(executable, input, number++);
  }
  fmt::print("{} live executables, all right: {:+.1f} MiB, {:+} mappings\n", count,
             resident_mib() - before, mapping_count() - mappings);
}

void callers() {
  const Executable executable = compile(small_program(1));
  for (const std::int64_t rows : {2, 8192}) {
    const Tensor input = ones(rows);
    compare(fmt::format("call on {} rows", rows), 2, 64,
            [&] { run_checked(executable, input, 1); });
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2) {
    fmt::print(stderr, "usage: bench_embedding MODEL.hir [rounds|live|copies|compilers|callers]\n");
    return 2;
  }
  setenv("HOSTJIT_CACHE", "0", 1);
  const std::pair<std::string_view, std::function<void()>> parts[] = {
      {"rounds", [] { rounds(10'000); }},
      {"live", [] { live(5'000); }},
      {"copies", [&] { copies(load(arguments[1])); }},
      {"compilers", [&] { compilers(load(arguments[1])); }},
      {"callers", callers}};
  for (const auto& [name, measure] : parts) {
    if (count == 2 || name == arguments[2]) {
      measure();
    }
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
