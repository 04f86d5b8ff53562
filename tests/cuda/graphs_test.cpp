// Graphs give what plain launches give, whatever changes between calls.
#include "cuda/oracle.hpp"

namespace hostjit::test {
namespace {

// Products of arguments and into the result at both ends, and a run of kernels and products
// between.
constexpr const char* layers = R"(func @f(%x: f32[B, 8], %w: f32[8, 8], %ids: i64[B], %shift: f64) {
  %a = matmul(%x, %w)
  %p = softmax(%a, dim=0)
  %q = cumsum(%p, dim=1)
  %b = softmax(%q, dim=0)
  %c = index_select(%b, %ids, dim=0)
  %d = add(%c, %shift)
  %e = softmax(%d, dim=1)
  %t = permute(%e, dims=[1, 0])
  %f = matmul(%t, %e)
  %g = cumsum(%f, dim=0)
  %h = softmax(%g, dim=1)
  %y = matmul(%x, %h)
  return %y, %h
})";

std::vector<Datum> arguments_for(std::int64_t rows, unsigned seed) {
  return {
      small_numbers(DType::f32, {rows, 8}, seed), small_numbers(DType::f32, {8, 8}, seed + 1),
      tensor_of(DType::i64, {rows}, std::vector<double>(rows, static_cast<double>(seed % rows))),
      0.5 * seed};
}

template <typename Work>
std::int64_t calls_of(const char* function, const Work& work) {
  const std::int64_t before = counted(function);
  work();
  return counted(function) - before;
}

TEST_CASE("a repeated call is one graph launch, unless graphs are off") {
  for (const bool graphs : {true, false}) {
    const Executable function = compiled_for_gpu(layers, {.graphs = graphs, .checked = true});
    const std::vector<Datum> arguments = on_gpu(arguments_for(5, 1));
    const std::vector<double> first = doubles_of(function(arguments)[0]);
    for (int call = 0; call < 4; ++call) {
      CHECK(doubles_of(function(arguments)[0]) == first);
    }
    const auto call = [&] { function(arguments); };
    if (is_on_stand_in()) {
      CHECK(calls_of("cuGraphLaunch", call) == (graphs ? 1 : 0));
      CHECK((calls_of("cuLaunchKernel", call) == 0) == graphs);
      CHECK(calls_of("cuStreamBeginCapture", call) == 0);
    }
    CHECK(function.stats().allocations == 0);
  }
}

TEST_CASE("a graph follows the addresses of arguments and results, and scalars") {
  const Executable function = compiled_for_gpu(layers);
  const Executable oracle = compile(function.program(), {.engine = Engine::interp});
  // Everything stays alive, so that no address comes twice, and no result is read before the end.
  std::vector<std::vector<Datum>> arguments;
  std::vector<std::vector<Datum>> results;
  arguments.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) {
    arguments.push_back(on_gpu(arguments_for(5, seed)));
  }
  const std::int64_t captures = counted("cuStreamBeginCapture");
  const std::int64_t replays = calls_of("cuGraphLaunch", [&] {
    std::ranges::transform(arguments, std::back_inserter(results),
                           [&](const auto& each) { return function(each); });
  });
  function.check_calls();
  for (unsigned seed = 0; seed < 8; ++seed) {
    const std::vector<Datum> wanted = oracle(arguments_for(5, seed));
    CHECK(mismatch(doubles_of(results[seed][0]), doubles_of(wanted[0]), 1e-4) == "");
    CHECK(mismatch(doubles_of(results[seed][1]), doubles_of(wanted[1]), 1e-4) == "");
  }
  if (is_on_stand_in()) {
    CHECK(replays == 7);
    CHECK(counted("cuStreamBeginCapture") - captures <= 3);
  }
}

TEST_CASE("the graphs of ever new sizes are bounded in number, and go with their executable") {
  const std::int64_t before = counted("graph_instances");
  {
    const Executable function = compiled_for_gpu(layers);
    for (std::int64_t rows = 80; rows > 0; --rows) {
      const std::vector<Datum> arguments = on_gpu(arguments_for(rows, 1));
      function(arguments);
      function(arguments);
    }
    CHECK(counted("graph_instances") - before == (is_on_stand_in() ? 64 : 0));
    CHECK(difference_on_gpu(function, arguments_for(80, 2), 1e-4) == "");
    CHECK(difference_on_gpu(function, arguments_for(1, 2), 1e-4) == "");
  }
  CHECK(counted("graph_instances") == before);
}

TEST_CASE("products come back into the graph once the arena has stopped growing") {
  trim();
  const Executable function = compiled_for_gpu(layers, {.checked = true});
  const std::vector<Datum> small = on_gpu(arguments_for(2, 1));
  const auto call = [&] { function(small); };
  for (const std::int64_t rows : {64, 256, 1024}) {
    call();
    call();
    function(on_gpu(arguments_for(rows, 1)));
  }
  for (int calls = 0; calls < 70; ++calls) {
    call();
  }
  CHECK(calls_of("cublasGemmEx", call) == 0);
}

TEST_CASE("results may be dropped while the caller is capturing") {
  const std::vector<Datum> arguments = on_gpu(arguments_for(5, 1));
  const CurrentContext context;
  Stream stream = nullptr;
  cu("cuStreamCreate", &stream, 1);
  CHECK(leaks_of([&] {
          const Executable function = compiled_for_gpu(layers);
          std::vector<std::vector<Datum>> results{function(arguments),
                                                  function.call(arguments, {.stream = stream})};
          void* graph = nullptr;
          cu("cuStreamBeginCapture", stream, 0);
          results.clear();
          CHECK(cu_status("cuStreamEndCapture", stream, &graph) == 0);
          cu("cuGraphDestroy", graph);
          function.call(arguments, {.stream = stream});
          function.check_calls();
        }) == "");
  cu("cuStreamDestroy", stream);
}

TEST_CASE("a loop that reads the device replays its body") {
  const Executable function = compiled_for_gpu(R"(func @f(%x: f32[6, 6]) {
    %y, %n = while carry(%a = %x, %k = 0) {
      %s = sum(%a)
      %v = item(%s)
      %c = lt(%v, 400.0)
      cond %c
    } do {
      %p = softmax(%a, dim=0)
      %q = softmax(%p, dim=1)
      %q2 = matmul(%q, %q)
      %q3 = matmul(%q2, %q)
      %q4 = matmul(%q3, %q)
      %r = cumsum(%q4, dim=0)
      %b = add(%a, %r)
      %k2 = add(%k, 1)
      yield %b, %k2
    }
    return %y, %n
  })");
  const std::int64_t replays = calls_of("cuGraphLaunch", [&] {
    CHECK(difference_on_gpu(function, {small_numbers(DType::f32, {6, 6})}, 1e-4) == "");
  });
  CHECK((replays > 10) == is_on_stand_in());
}

TEST_CASE("a long trip of a loop is one graph, which is issued before the next is recorded") {
  std::string text =
      "func @f(%x: f32[1, 4], %w: f32[4, 4], %n: i64) {\n%y = for %i in range(0, %n, 1) carry(%a0 "
      "= %x) {\n";
  for (int at = 0; at < 40; ++at) {
    text += "%a" + std::to_string(at + 1) + " = matmul(%a" + std::to_string(at) + ", %w)\n";
  }
  const Executable function = compiled_for_gpu(text + "yield %a40 }\nreturn %y }");
  const std::vector<Datum> arguments{
      small_numbers(DType::f32, {1, 4}),
      tensor_of(DType::f32, {4, 4}, {0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, -1}),
      std::int64_t{6}};
  const std::int64_t replays =
      calls_of("cuGraphLaunch", [&] { CHECK(difference_on_gpu(function, arguments, 0) == ""); });
  CHECK((replays >= 3) == is_on_stand_in());
}

TEST_CASE("a call inside the caller's capture is refused, and spoils nothing") {
  const Executable function = compiled_for_gpu(layers);
  const std::vector<Datum> arguments = on_gpu(arguments_for(5, 1));
  const CurrentContext context;
  Stream stream = nullptr;
  void* graph = nullptr;
  cu("cuStreamCreate", &stream, 1);
  cu("cuStreamBeginCapture", stream, 0);
  check_contains(refusal<RunError>([&] { function.call(arguments, {.stream = stream}); }),
                 "capturing a CUDA graph");
  CHECK(cu_status("cuStreamEndCapture", stream, &graph) == 0);
  cu("cuGraphDestroy", graph);
  cu("cuStreamDestroy", stream);
}

}  // namespace
}  // namespace hostjit::test
