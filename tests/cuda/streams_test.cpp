// Calls that are still in flight: on several streams and threads, and with errors that come late.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "cuda/oracle.hpp"

namespace hostjit::test {
namespace {

constexpr const char* gather = R"(func @f(%x: f32[4, 3], %ids: i64[N]) {
  %s = softmax(%x, dim=0)
  %y = index_select(%s, %ids, dim=0) // here
  return %y
})";

constexpr const char* two_products = R"(func @f(%x: f32[B, 8], %u: f32[8, 64], %v: f32[64, 4]) {
  %t = neg(%x)
  %h = matmul(%t, %u)
  %a = relu(%h)
  %y = matmul(%a, %v)
  %z = cumsum(%y, dim=0)
  return %z
})";

std::vector<Datum> gathering(double index) {
  return on_gpu({small_numbers(DType::f32, {4, 3}), tensor_of(DType::i64, {2}, {0, index})});
}

std::vector<Datum> factors(std::int64_t rows, unsigned seed) {
  return {small_numbers(DType::f32, {rows, 8}, seed), small_numbers(DType::f32, {8, 64}),
          small_numbers(DType::f32, {64, 4})};
}

class SideStream {
 public:
  SideStream() { cu("cuStreamCreate", &stream_, 1); }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() { call_with_words(destroy_, stream_); }

  Stream get() const { return stream_; }

 private:
  CurrentContext context_;
  void* destroy_ = driver_symbol("cuStreamDestroy_v2");
  Stream stream_ = nullptr;
};

TEST_CASE("a warm call on device tensors never waits") {
  const Executable function = compiled_for_gpu(gather);
  const std::vector<Datum> arguments = gathering(3);
  function(arguments);
  const auto waits = [] {
    return counted("cuStreamSynchronize") + counted("cuEventSynchronize") +
           counted("cuCtxSynchronize");
  };
  const std::int64_t before = waits();
  function(arguments);
  CHECK(waits() == before);
  function.check_calls();
}

TEST_CASE("a bad index is reported once, to the thread that made the call") {
  const Executable function = compiled_for_gpu(gather);
  function(gathering(4));
  std::thread([&] {
    CHECK(refusal([&] { function(gathering(1)); }) == "no error");
    CHECK(refusal([&] { function.check_calls(); }) == "no error");
  }).join();
  const std::string message = refusal<RunError>([&] { function.check_calls(); });
  check_contains(message, marked_place(gather));
  check_contains(message, "in an earlier call on the GPU, an index is out of range");
  CHECK(refusal([&] { function.check_calls(); }) == "no error");
  CHECK(difference_on_gpu(function,
                          {small_numbers(DType::f32, {4, 3}), tensor_of(DType::i64, {1}, {2})},
                          1e-5) == "");
}

TEST_CASE("a caller who never asks hears of it in the next call after the kernel has run") {
  const Executable function = compiled_for_gpu(gather);
  function(gathering(-1));
  synchronize(first_gpu);
  check_contains(refusal<RunError>([&] { function(gathering(1)); }), "in an earlier call");
  CHECK(refusal([&] { function(gathering(1)); }) == "no error");
  function.check_calls();
}

TEST_CASE("the next call reports it even if it takes the other variant") {
  const Executable function = compiled_for_gpu(gather);
  std::vector<Datum> strided = gathering(4);
  const Tensor x = std::get<Tensor>(strided[0]);
  strided[0] = Tensor(x.dtype(), x.data(), x.shape(), Shape{1, 4}, x.owner(), x.device());
  function(strided);
  synchronize(first_gpu);
  check_contains(refusal<RunError>([&] { function(gathering(1)); }), "in an earlier call");
}

TEST_CASE("a checked call, and one that reads the device, report it themselves") {
  const std::vector<Datum> arguments = gathering(4);
  check_contains(refusal<RunError>([&] { compiled_for_gpu(gather, {.checked = true})(arguments); }),
                 marked_place(gather));
  const Executable reading = compiled_for_gpu(R"(func @f(%x: f32[4, 3], %ids: i64[N]) {
    %y = index_select(%x, %ids, dim=0)
    %v = load(%y, 0, 0)
    return %v
  })");
  check_contains(refusal<RunError>([&] { reading(arguments); }), "<text>:2:");
  CHECK(refusal([&] { reading.check_calls(); }) == "no error");
}

TEST_CASE("calls in flight on several streams and threads share no temporary") {
  const Executable function = compiled_for_gpu(two_products);
  const Executable oracle = compile(function.program(), {.engine = Engine::interp});
  const auto serve = [&](unsigned first_seed) {
    const std::array<SideStream, 2> streams;
    std::vector<std::vector<Datum>> arguments;
    std::vector<Datum> results;
    arguments.reserve(8);
    results.reserve(8);
    for (unsigned call = 0; call < 8; ++call) {
      arguments.push_back(on_gpu(factors(7, first_seed + call)));
    }
    for (unsigned call = 0; call < 8; ++call) {
      results.push_back(function.call(arguments[call], {.stream = streams.at(call % 2).get()})[0]);
    }
    for (unsigned call = 0; call < 8; ++call) {
      const Tensor got = copy_to(std::get<Tensor>(results[call]), {}, streams.at(call % 2).get());
      CHECK(doubles_of(got) == doubles_of(oracle(factors(7, first_seed + call))[0]));
    }
  };
  CHECK(leaks_of([&] {
          const std::jthread other(serve, 100);
          serve(0);
        }) == "");
}

TEST_CASE("a split chain runs on side streams, with only its shards in flight and no waiting") {
  const Executable whole = compiled_for_gpu(two_products);
  const Executable split = compile(whole.program(), {.device = "cuda", .streams = 2, .split = 8});
  for (const std::int64_t rows : {0, 3, 37, 256}) {
    CHECK(difference_on_gpu(split, factors(rows, 1)) == "");
  }
  const std::vector<Datum> arguments = on_gpu(factors(256, 1));
  whole(arguments);
  const std::int64_t waits = counted("cuStreamSynchronize");
  const std::int64_t orderings = counted("cuStreamWaitEvent");
  split(arguments);
  CHECK(counted("cuStreamSynchronize") == waits);
  CHECK(counted("cuStreamWaitEvent") - orderings == (is_on_stand_in() ? 4 : 0));
  CHECK(split.stats().allocations == 0);
  CHECK(2 * split.stats().peak_bytes < whole.stats().peak_bytes);
}

TEST_CASE("a forked child is refused") {
  const Executable function = compiled_for_gpu(gather);
  const std::vector<Datum> arguments = gathering(1);
  const pid_t child = fork();
  if (child == 0) {
    _exit(occurrences(refusal([&] { function(arguments); }), "forked after CUDA") == 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace hostjit::test
