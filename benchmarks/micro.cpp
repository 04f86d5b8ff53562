// The engine beside plain C++ that calls the same kernels, and kernels beside the machine's limits.
// All on one thread.
#include <benchmark/benchmark.h>
#include <cblas.h>
#include <fmt/format.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <hostjit/hostjit.hpp>
#include <random>

#include "engine/options.hpp"
#include "jit/code.hpp"
#include "text/parser.hpp"

namespace {

using namespace hostjit;
using benchmark::State;

Tensor random_tensor(std::initializer_list<std::int64_t> shape) {
  Tensor tensor = Tensor::empty(DType::f32, shape);
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  std::generate_n(static_cast<float*>(tensor.data()), tensor.element_count(),
                  [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return tensor;
}

Options on_one_thread() {
  Options options;
  options.threads = 1;
  return options;
}

void count_flops(State& state, std::int64_t multiply_adds) {
  state.counters["flops"] = {2 * static_cast<double>(multiply_adds),
                             benchmark::Counter::kIsIterationInvariantRate};
}

void count_bytes(State& state, std::int64_t bytes) {
  state.counters["bytes"] = {static_cast<double>(bytes),
                             benchmark::Counter::kIsIterationInvariantRate};
}

void time_calls(State& state, const Executable& executable, const std::vector<Datum>& arguments) {
  for ([[maybe_unused]] const auto each : state) {
    benchmark::DoNotOptimize(executable(arguments));
  }
}

// The machine. This file is compiled for it.

#ifdef __AVX512F__
using Lanes = float __attribute__((vector_size(64)));
#elif defined(__AVX__)
using Lanes = float __attribute__((vector_size(32)));
#else
using Lanes = float __attribute__((vector_size(16)));
#endif

void multiply_add_peak(State& state) {
  constexpr std::int64_t steps = 100'000;
  std::array<Lanes, 12> sums{};
  for ([[maybe_unused]] const auto each : state) {
    benchmark::DoNotOptimize(sums);
    std::array<Lanes, 12> held = sums;
    for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (Lanes& sum : held) {
        sum = sum * 0.5F + 1.0F;
      }
    }
    sums = held;
  }
  count_flops(state, steps * static_cast<std::int64_t>(sizeof sums / sizeof(float)));
}

void copy_bandwidth(State& state) {
  const Tensor from = random_tensor({state.range(0), state.range(1)});
  const Tensor to = from.clone();
  const std::int64_t bytes = 4 * from.element_count();
  for ([[maybe_unused]] const auto each : state) {
    std::memcpy(to.data(), from.data(), static_cast<std::size_t>(bytes));
    benchmark::ClobberMemory();
  }
  count_bytes(state, 2 * bytes);
}

// On huge pages, as packed weights are, and in that many streams at once.
void read_bandwidth(State& state) {
  constexpr std::size_t bytes = std::size_t{192} << 20U;
  const std::unique_ptr<void, decltype(&std::free)> memory(
      std::aligned_alloc(std::size_t{2} << 20U, bytes), std::free);
  madvise(memory.get(), bytes, MADV_HUGEPAGE);
  std::memset(memory.get(), 1, bytes);
  const auto* words = static_cast<const std::uint64_t*>(memory.get());
  const std::size_t length = bytes / 8 / static_cast<std::size_t>(state.range(0)) - 1024;
  for ([[maybe_unused]] const auto each : state) {
    std::uint64_t sum = 0;
    for (std::size_t word = 0; word < length; word += 8) {
      for (std::size_t stream = 0; stream < static_cast<std::size_t>(state.range(0)); ++stream) {
        sum += words[stream * length + word];
      }
    }
    benchmark::DoNotOptimize(sum);
  }
  count_bytes(state, 8 * static_cast<std::int64_t>(length) * state.range(0));
}

// Kernels.

void rows(State& state, const char* operation) {
  const Tensor x = random_tensor({state.range(0), state.range(1)});
  const Program program = parse(fmt::format("func @f(%x: f32[{}]) {{\n%y = {}\nreturn %y\n}}",
                                            fmt::join(x.shape(), ", "), operation));
  time_calls(state, compile(program, on_one_thread()), {x});
  count_bytes(state, 8 * x.element_count());
}

// The arguments are the numbers of rows, of terms and of columns.
struct Linear {
  explicit Linear(State& state)
      : x(random_tensor({state.range(0), state.range(1)})),
        weight(random_tensor({state.range(2), state.range(1)})) {
    count_flops(state, state.range(0) * weight.element_count());
    count_bytes(state, 4 * weight.element_count());
  }

  Tensor x;
  Tensor weight;
};

void linear_by_constant(State& state, const char* precision) {
  const Linear operands(state);
  const Program program = parse(
      fmt::format("func @f(%x: f32[{}]) {{\n%w = constant(name=\"w\") : f32[{}]\n"
                  "%y = linear(%x, %w)\nreturn %y\n}}",
                  fmt::join(operands.x.shape(), ", "), fmt::join(operands.weight.shape(), ", ")),
      {.weights = {{"w", operands.weight}}});
  Options options = on_one_thread();
  options.precision = precision;
  const Executable executable = compile(program, options);
  count_bytes(state, executable.stats().weight_bytes);
  time_calls(state, executable, {operands.x});
}

void linear_by_argument(State& state) {
  const Linear operands(state);
  const Program program =
      parse("func @f(%x: f32[M, K], %w: f32[N, K]) {\n%y = linear(%x, %w)\nreturn %y\n}");
  time_calls(state, compile(program, on_one_thread()), {operands.x, operands.weight});
}

void linear_by_blas(State& state) {
  const Linear operands(state);
  const Tensor y = random_tensor({state.range(0), state.range(2)});
  const auto side = [&](std::size_t index) { return static_cast<blasint>(state.range(index)); };
  omp_set_num_threads(1);
  for ([[maybe_unused]] const auto each : state) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, side(0), side(2), side(1), 1,
                static_cast<const float*>(operands.x.data()), side(1),
                static_cast<const float*>(operands.weight.data()), side(1), 0,
                static_cast<float*>(y.data()), side(2));
  }
}

void linear_sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Args({1, 768, 50257})->Args({16, 384, 1536})->Args({128, 384, 1536});
  benchmark->Args({128, 1536, 384})->Args({49, 4608, 512})->Args({3136, 576, 64});
  benchmark->Args({111, 731, 203})->Args({1024, 1024, 1024});
}

// Calls: a chain of kernels, each of one operation on a short vector.

constexpr int chain_length = 100;

struct Chain {
  Chain(const State& state, const char* step) : x(random_tensor({state.range(0)})) {
    text = fmt::format("func @f(%v0: f32[{}]) {{\n", state.range(0));
    for (int index = 0; index < chain_length; ++index) {
      text += fmt::format("%v{} = {}\n", index + 1, fmt::format(fmt::runtime(step), index));
    }
    text += fmt::format("return %v{}\n}}", chain_length);
    options.skip_passes = {"fuse", "reuse-buffers"};
  }

  Tensor x;
  std::string text;
  Options options = on_one_thread();
};

void chain_by_engine(State& state, const char* step) {
  const Chain chain(state, step);
  time_calls(state, compile(parse(chain.text), chain.options), {chain.x});
}

// As one would write it by hand: two temporaries that outlast the calls, and a new result.
void chain_by_hand(State& state, const char* step) {
  const Chain chain(state, step);
  const auto lowered = lower(*text::parse(chain.text), chain.options);
  const jit::Code code(*lowered, AllocaLowering::automatic);
  const runtime::Kernel kernel = code.kernel(std::ranges::max(code.interface().kernel_names));
  // An item is two vectors.
  const std::int64_t items =
      std::max<std::int64_t>(state.range(0) / std::int64_t{sizeof(Lanes) / 2}, 1);
  const std::array temporaries{chain.x.clone(), chain.x.clone()};
  const auto call = [&] {
    std::vector<float> result(static_cast<std::size_t>(state.range(0)));
    void* from = chain.x.data();
    for (int index = 0; index < chain_length; ++index) {
      void* to = index + 1 == chain_length ? result.data() : temporaries[index % 2].data();
      const std::array words{std::bit_cast<std::int64_t>(from), std::bit_cast<std::int64_t>(to)};
      kernel(words.data(), 0, items);
      from = to;
    }
    return result;
  };
  const auto expected = std::get<Tensor>(compile(parse(chain.text), chain.options)({{chain.x}})[0]);
  if (!std::ranges::equal(call(), std::span(static_cast<float*>(expected.data()),
                                            static_cast<std::size_t>(state.range(0))))) {
    state.SkipWithError("the engine gives another result");
  }
  for ([[maybe_unused]] const auto each : state) {
    benchmark::DoNotOptimize(call());
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-throwing-static-initialization)
BENCHMARK(multiply_add_peak);
BENCHMARK(read_bandwidth)->Arg(1)->Arg(4)->Arg(8);
BENCHMARK(copy_bandwidth)->Args({4096, 1024});
BENCHMARK_CAPTURE(rows, softmax, "softmax(%x, dim=1)")->Args({4096, 1024});
BENCHMARK_CAPTURE(rows, layer_norm, "layer_norm(%x)")->Args({4096, 1024});
BENCHMARK_CAPTURE(rows, gelu, "gelu(%x)")->Args({4096, 1024});
BENCHMARK_CAPTURE(linear_by_constant, exact, "exact")->Apply(linear_sizes);
BENCHMARK_CAPTURE(linear_by_constant, bf16, "bf16")->Apply(linear_sizes);
BENCHMARK_CAPTURE(linear_by_constant, int8, "int8")->Apply(linear_sizes)->Args({1, 2048, 131072});
BENCHMARK_CAPTURE(linear_by_constant, int4, "int4")->Apply(linear_sizes)->Args({1, 2048, 131072});
BENCHMARK(linear_by_argument)->Apply(linear_sizes);
BENCHMARK(linear_by_blas)->Apply(linear_sizes);
BENCHMARK_CAPTURE(chain_by_engine, add, "add(%v{0}, %v{0})")->Arg(16)->Arg(256);
BENCHMARK_CAPTURE(chain_by_hand, add, "add(%v{0}, %v{0})")->Arg(16)->Arg(256);
BENCHMARK_CAPTURE(chain_by_engine, tanh, "tanh(%v{0})")->Arg(16)->Arg(256);
BENCHMARK_CAPTURE(chain_by_hand, tanh, "tanh(%v{0})")->Arg(16)->Arg(256);
// NOLINTEND(bugprone-throwing-static-initialization)

BENCHMARK_MAIN();
