// Makes each call of the driver and of cuBLAS fail in turn, over the whole life of an executable.
#include <set>

#include "cuda/controlled/steering.hpp"
#include "cuda/matmuls.hpp"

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
    %p = matmul(%h, %w)
    %cubes = reshape(%p, shape=[N, 2, 2])
    %q = matmul(%cubes, %cubes)
    %s = sum(%q)
    %total = item(%s)
    %y = neg(%q)
    store(%y, %total, 0, 0, 0)
    return %y
  })";

bool is_one_of(const std::string& function, const std::set<std::string>& functions) {
  return functions.contains(function);
}

// A destructor can free nothing without the context or beside a capture, and must not unload what
// may still be running.
bool guards_release(const std::string& function) {
  return is_one_of(function, {"cuCtxGetCurrent", "cuCtxPushCurrent", "cuEventSynchronize",
                              "cuStreamIsCapturing", "cuThreadExchangeStreamCaptureMode"});
}

// These also fail in destructors, where nobody is left to tell.
bool may_be_silent(const std::string& function) {
  return guards_release(function) || function.find("Destroy") != std::string::npos ||
         is_one_of(function, {"cuMemFreeAsync", "cuMemFreeHost", "cuModuleUnload",
                              "cuCtxPopCurrent", "cuMemPoolTrimTo", "cuStreamSynchronize"});
}

struct Failures : Steering {
  Program program = parse(text);
  std::vector<Datum> arguments{tensor_of(DType::i64, {3}, {5, 0, 2}),
                               small_numbers(DType::f32, {6, 4}),
                               small_numbers(DType::f32, {4, 8}, 2)};
  std::vector<double> expected =
      doubles_of(compile(program, {.engine = Engine::interp})(arguments)[0]);
  std::string errors;
  std::set<std::string> reported;

  template <typename Work>
  void attempt(const Work& work) {
    const std::string message = refusal(work);
    errors += message == "no error" ? "" : message;
  }

  // The first call takes host tensors, and later ones new device tensors. A call that follows a
  // failure must be right again.
  void call_repeatedly(const Executable& executable, int rounds) {
    std::vector<std::vector<Datum>> kept;
    for (int round = 0; round < rounds; ++round) {
      attempt([&] {
        const auto results =
            executable(round == 0 ? arguments : kept.emplace_back(on_gpu(arguments)));
        executable.check_calls();
        CHECK(doubles_of(results[0]) == expected);
      });
    }
  }

  // `work` runs once for each call that it makes. That call fails.
  template <typename Work>
  void fail_each_call(const char* functions, const Work& work) {
    work();
    REQUIRE(errors == "");
    for (std::int64_t nth = 1;; ++nth) {
      const Census before;
      stand_in_fail_call(functions, nth);
      work();
      const std::string failed = stand_in_failed_call();
      stand_in_fail_call(nullptr, 0);
      if (failed.empty()) {
        return;
      }
      INFO("call ", nth, ", ", failed, ": ", errors);
      // After a capture that fails, the launches are issued plainly.
      if (!errors.empty() || (!may_be_silent(failed) && failed != "cuStreamEndCapture")) {
        CHECK(occurrences(errors, failed) > 0);
        reported.insert(failed);
      }
      if (!errors.empty() || !guards_release(failed)) {
        CHECK(before.growth() == "");
      }
      errors.clear();
      if (failed.starts_with("cuEvent") || failed == "cuStreamSynchronize") {
        // The executable has given up a status word, and will make another.
        work();
      }
    }
  }

  void check_reported(std::initializer_list<std::string> functions) const {
    for (const std::string& function : functions) {
      CHECK_MESSAGE(reported.contains(function), function);
    }
  }
};

TEST_CASE_FIXTURE(Failures, "a failing call is named in the error, and nothing leaks") {
  SUBCASE("from compilation to destruction, with graphs") {
    fail_each_call("!cuCtx", [&] {
      attempt([&] {
        call_repeatedly(compile(program, {.device = "cuda", .cuda = {.thin_rows = 0}}), 4);
      });
    });
    check_reported({"cuModuleLoadDataEx", "cuMemHostAlloc", "cuGraphLaunch",
                    "cuGraphExecKernelNodeSetParams"});
  }
  SUBCASE("without graphs") {
    const Executable executable =
        compile(program, {.device = "cuda", .cuda = {.graphs = false, .thin_rows = 0}});
    fail_each_call(nullptr, [&] { call_repeatedly(executable, 2); });
    check_reported({"cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuStreamSynchronize",
                    "cuMemsetD32Async", "cublasGemmEx", "cublasGemmStridedBatchedEx",
                    "cublasLtMatmul"});
  }
}

TEST_CASE_FIXTURE(Failures, "a full device is an error, after which the executable still works") {
  const Executable executable = compile(program, {.device = "cuda"});
  arguments = on_gpu(arguments);
  trim();
  set("memory", stand_in_count("bytes"));
  check_contains(refusal<RunError>([&] { executable(arguments); }), "CUDA_ERROR_OUT_OF_MEMORY");
  stand_in_reset();
  CHECK(doubles_of(executable(arguments)[0]) == expected);
}

}  // namespace
}  // namespace hostjit::test
