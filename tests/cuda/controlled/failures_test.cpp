// Makes each call of the driver and of cuBLAS fail in turn, over the whole life of an executable.
#include <set>

#include "cuda/controlled/steering.hpp"
#include "cuda/products.hpp"

namespace hostjit::test {
namespace {

// Weights, a gather, an epilogue, a copied operand, a batch, and a device value that the host reads
// and one that it writes.
constexpr const char* text = R"(
  func @main(%ids: i64[N], %table: f32[6, 4], %stepped: f32[4, 8]) {
    %bias = constant(values=[1, 2, 3, 4]) : f32[4]
    %x = index_select(%table, %ids, dim=0)
    %w = slice(%stepped, dim=1, step=2)
    %h = linear(%x, %w, %bias)
    %r = relu(%h)
    %p = matmul(%r, %w)
    %cubes = reshape(%p, shape=[N, 2, 2])
    %q = matmul(%cubes, %cubes)
    %s = sum(%q)
    %total = item(%s)
    %y = neg(%q)
    store(%y, %total, 0, 0, 0)
    return %y
  })";

// A failure in these is met while letting go of something, where nobody is left to tell.
bool may_be_silent(const std::string& function) {
  return function.find("Destroy") != std::string::npos ||
         std::set<std::string>{"cuMemFreeAsync",  "cuMemFreeHost",       "cuModuleUnload",
                               "cuCtxGetCurrent", "cuCtxPushCurrent",    "cuCtxPopCurrent",
                               "cuMemPoolTrimTo", "cuStreamSynchronize", "cuEventSynchronize"}
             .contains(function);
}

struct Life {
  Program program = parse(text);
  std::vector<Datum> arguments{tensor_of(DType::i64, {3}, {5, 0, 2}),
                               small_numbers(DType::f32, {6, 4}),
                               small_numbers(DType::f32, {4, 8}, 2)};
  std::vector<double> expected =
      doubles_of(compile(program, {.engine = Engine::interp})(arguments)[0]);

  // Returns the errors. A call after one that failed must be right again.
  std::string live(bool graphs) const {
    std::string errors;
    const auto attempt = [&](const auto& work) {
      const std::string message = refusal(work);
      errors += message == "no error" ? "" : message;
    };
    attempt([&] {
      const Executable executable =
          compile(program, {.device = "cuda", .cuda = {.graphs = graphs}});
      std::vector<std::vector<Datum>> kept;
      for (int round = 0; round < (graphs ? 3 : 2); ++round) {
        attempt([&] {
          const auto results =
              executable(round == 0 ? arguments : kept.emplace_back(on_gpu(arguments)));
          executable.check_calls();
          CHECK(doubles_of(results[0]) == expected);
        });
      }
    });
    return errors;
  }
};

TEST_CASE_FIXTURE(Steering, "a failing call is named in the error, and nothing leaks") {
  const Life life;
  std::set<std::string> reported;
  for (const bool graphs : {true, false}) {
    REQUIRE(life.live(graphs) == "");
    for (std::int64_t nth = 1;; ++nth) {
      const Census before;
      stand_in_fail_call(nullptr, nth);
      const std::string errors = life.live(graphs);
      const std::string failed = stand_in_failed_call();
      stand_in_fail_call(nullptr, 0);
      if (failed.empty()) {
        break;
      }
      INFO("call ", nth, ", ", failed, ", graphs: ", graphs, ", errors: ", errors);
      if (!errors.empty() || !may_be_silent(failed)) {
        CHECK(occurrences(errors, failed) > 0);
        reported.insert(failed);
      }
      CHECK(before.growth() == "");
    }
  }
  for (const char* function :
       {"cuModuleLoadDataEx", "cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuStreamSynchronize",
        "cuStreamEndCapture", "cuGraphLaunch", "cuGraphExecKernelNodeSetParams", "cuMemsetD32Async",
        "cublasGemmEx", "cublasGemmStridedBatchedEx", "cublasLtMatmul"}) {
    CHECK_MESSAGE(reported.contains(function), std::string(function));
  }
}

TEST_CASE_FIXTURE(Steering, "a full device is an error, after which the executable still works") {
  const Life life;
  const Executable executable = compile(life.program, {.device = "cuda"});
  const std::vector<Datum> arguments = on_gpu(life.arguments);
  trim();
  set("memory", stand_in_count("bytes"));
  check_contains(refusal<RunError>([&] { executable(arguments); }), "CUDA_ERROR_OUT_OF_MEMORY");
  stand_in_reset();
  CHECK(doubles_of(executable(arguments)[0]) == life.expected);
}

}  // namespace
}  // namespace hostjit::test
