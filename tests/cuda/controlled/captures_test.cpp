// What else goes on while a graph is captured or replayed.
#include <thread>

#include "cuda/controlled/steering.hpp"

namespace hostjit::test {
namespace {

constexpr const char* residual = R"(func @f(%x: f32[B, 8], %w: f32[8, 8]) {
  %a = tanh(%x)
  %p = matmul(%a, %w)
  %b = add(%a, %p)
  %q = matmul(%b, %w)
  %c = sub(%b, %q)
  %r = matmul(%c, %w)
  %y = add(%c, %r)
  return %y
})";

std::vector<Datum> arguments() {
  return {small_numbers(DType::f32, {20, 8}), small_numbers(DType::f32, {8, 8}, 2)};
}

TEST_CASE_FIXTURE(Steering, "matmuls stay in the graph when the caller keeps its results") {
  const Executable function = compiled_for_gpu(residual);
  const std::vector<Datum> given = on_gpu(arguments());
  std::vector<std::vector<Datum>> kept;
  const auto call = [&] { kept.push_back(function(given)); };
  CHECK(added("cublasGemmEx", call) == 3);
  for (int calls = 0; calls < 5; ++calls) {
    call();
  }
  CHECK(added("cublasGemmEx", call) == 0);
}

TEST_CASE_FIXTURE(Steering, "a spoilt capture gives way to plain launches, and is tried again") {
  const Executable function = compiled_for_gpu(residual);
  set("quiet", 1);
  set("spoil_captures", 1);
  const auto calls = [&](int count) {
    return added("cuGraphLaunch", [&] {
      for (int call = 0; call < count; ++call) {
        CHECK(difference_on_gpu(function, arguments(), 1e-4) == "");
      }
    });
  };
  CHECK(calls(10) == 0);
  CHECK(calls(20) > 0);
}

TEST_CASE_FIXTURE(Steering, "no cuBLAS handle is destroyed during a capture") {
  const Program program = parse(residual);
  const std::vector<Datum> given = on_gpu(arguments());
  const Executable plain = compile(program, {.device = "cuda", .cuda = {.graphs = false}});
  const Executable captured = compile(program, {.device = "cuda"});
  const auto race = [&] {
    const std::jthread trimmer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        plain(given);
        trim();
      }
    });
    for (int round = 0; round < 600; ++round) {
      captured(given);
    }
  };
  CHECK(added("rejections", race) == 0);
}

}  // namespace
}  // namespace hostjit::test
