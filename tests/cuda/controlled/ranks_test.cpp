// Two ranks, each a thread with one of the stand-in's devices, and its NCCL between them.
#include "cuda/ranks.hpp"

#include <future>
#include <thread>

#include "cuda/controlled/steering.hpp"

namespace hostjit::test {
namespace {

// What `work` gives on each rank, or its error.
template <typename Work>
std::vector<std::string> on_two_ranks(const std::string& text, Options options, const Work& work) {
  const auto world = ThreadRank::world(2);
  std::vector<Executable> executables;
  for (const auto& communicator : world) {
    options.device = "cuda:" + std::to_string(communicator->rank());
    options.communicator = communicator;
    executables.push_back(compile(parse(text), options));
  }
  const auto outcome = [&](const Executable& executable) -> std::string {
    try {
      return work(executable);
    } catch (const Error& error) {
      return error.what();
    }
  };
  auto second = std::async(std::launch::async, outcome, executables[1]);
  return {outcome(executables[0]), second.get()};
}

const std::vector<std::string> both_right(2);

TEST_CASE_FIXTURE(Steering, "two GPUs give what each collective means, in even and uneven parts") {
  const Census census;
  for (const DType dtype :
       {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i8, DType::i32, DType::i64}) {
    const auto wrong = on_two_ranks(
        collectives_beside_meanings(dtype), {.split = dtype == DType::f32 ? 3 : 0},
        [&](const Executable& executable) {
          std::string found;
          for (const Shape& shape : {Shape{4, 6}, {4, 6}, {4, 6}, {5, 3}, {1, 1}, {2, 0}}) {
            found += wrong_collective(executable, dtype, shape);
          }
          return found;
        });
    CHECK_MESSAGE(wrong == both_right, name_of(dtype), wrong[0], wrong[1]);
  }
  CHECK(counted("ncclReduceScatter") * counted("ncclAllGather") * counted("ncclReduce") > 0);
  CHECK(occurrences(census.growth(), "rejections") + occurrences(census.growth(), "faults") == 0);
}

TEST_CASE_FIXTURE(Steering, "the test of collectives would see a missing wait") {
  const Executable executable =
      compile(parse(collectives_beside_meanings(DType::f32)),
              {.device = "cuda", .communicator = ThreadRank::world(1)[0]});
  REQUIRE(wrong_collective(executable, DType::f32, {4, 6}) == "");
  set("drop_wait", -1);
  set("quiet", 1);
  std::string found;
  const std::string error =
      refusal([&] { found = wrong_collective(executable, DType::f32, {5, 3}); });
  CHECK((!found.empty() || error != "no error"));
}

TEST_CASE_FIXTURE(Steering,
                  "a rank that fails with a collective in flight tells the other, and both go on") {
  const std::string text = R"(func @f(%x: f32[N], %bad: i64) {
    %y = all_reduce(%x)
    %me = rank()
    %fine = ne(%me, %bad)
    assert(%fine, message="it is the bad one")
    %z = all_reduce(%y)
    return %z
  })";
  const Census census;
  const auto outcomes =
      on_two_ranks(text, {.skip_passes = {"plan-memory"}}, [](const Executable& executable) {
        const Tensor x = copy_to(tensor_of(DType::f32, {2}, {1, 2}), executable.device());
        const std::string message = refusal([&] { executable({x, std::int64_t{1}}); });
        return message +
               test::mismatch(doubles_of(executable({x, std::int64_t{-1}})[0]), {4, 8}, 0) + "|";
      });
  check_contains(outcomes[0], "rank 1 has failed: <text>:5:");
  for (const std::string& outcome : outcomes) {
    check_contains(outcome, "it is the bad one");
    CHECK((outcome.ends_with("|") && occurrences(outcome, "element") == 0));
  }
  CHECK(occurrences(census.growth(), "rejections") + occurrences(census.growth(), "faults") == 0);
}

TEST_CASE_FIXTURE(Steering, "a collective that never ends is aborted while the caller is blocked") {
  set("patience", std::int64_t{1} << 60);
  const std::int64_t aborts = counted("ncclCommAbort");
  const auto blocked = [&](const ExternalCall& /*call*/) {
    while (counted("ncclCommAbort") == aborts) {
      std::this_thread::yield();
    }
  };
  const Executable executable = compile(parse(R"(extern @blocked(%x: f32[N])
    func @f(%x: f32[N]) {
      %y = all_reduce(%x)
      call @blocked(%y)
      return %y
    })"),
                                        {.device = "cuda",
                                         .functions = {{"blocked", blocked}},
                                         .communicator = ThreadRank::world(1)[0],
                                         .rank_timeout = 0.05});
  const std::vector<Datum> arguments = on_gpu({small_numbers(DType::f32, {3})});
  check_contains(refusal<RunError>([&] { executable(arguments); }),
                 "NCCL has not finished within rank_timeout");
  check_contains(refusal<RunError>([&] { executable(arguments); }),
                 "lost contact in an earlier call");
}

}  // namespace
}  // namespace hostjit::test
