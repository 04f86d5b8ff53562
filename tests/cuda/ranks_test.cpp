// Collectives in a world of one GPU, which on a real one runs every NCCL function that it can.
#include "cuda/ranks.hpp"

#include "runtime/cuda/nccl.hpp"

namespace hostjit::test {
namespace {

void* nccl_library() {
  const char* named = std::getenv("HOSTJIT_NCCL");
  return dlopen(named != nullptr ? named : "libnccl.so.2", RTLD_NOW);
}

template <typename... Arguments>
int call_nccl(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(nccl_library(), name))(arguments...);
}

void check_collectives(const std::shared_ptr<Communicator>& communicator, DType dtype) {
  const Executable executable = compile(parse(collectives_beside_meanings(dtype)),
                                        {.device = "cuda", .communicator = communicator});
  // The third call replays graphs.
  for (const Shape& shape : {Shape{4, 6}, {4, 6}, {4, 6}, {0, 3}}) {
    CHECK(wrong_collective(executable, dtype, shape) == "");
  }
}

TEST_CASE("a program that is started alone needs no NCCL") {
  const std::int64_t before = counted("ncclAllReduce");
  check_collectives(nullptr, DType::f32);
  CHECK(counted("ncclAllReduce") == before);
}

TEST_CASE("NCCL is set up for a communicator that takes only host tensors" *
          doctest::skip(nccl_library() == nullptr)) {
  // The count of a function is -1 until its first call.
  const std::int64_t before = std::max<std::int64_t>(counted("ncclAllReduce"), 0);
  const Census census;
  const auto world = ThreadRank::world(1);
  for (const DType dtype : {DType::f32, DType::bf16, DType::i64}) {
    check_collectives(world[0], dtype);
  }
  CHECK(counted("ncclAllReduce") - before == (is_on_stand_in() ? 18 : 0));
  CHECK(occurrences(census.growth(), "rejections") == 0);
}

TEST_CASE("an embedder's ncclComm_t is used, and left to it" *
          doctest::skip(nccl_library() == nullptr)) {
  const CurrentContext context;
  runtime::cuda::NcclId id;
  runtime::cuda::NcclConfig config;
  void* comm = nullptr;
  REQUIRE(call_nccl("ncclGetUniqueId", &id) == 0);
  int state = call_nccl("ncclCommInitRankConfig", &comm, 1, id, 0, &config);
  while (state == runtime::cuda::nccl_in_progress) {
    REQUIRE(call_nccl("ncclCommGetAsyncError", comm, &state) == 0);
  }
  REQUIRE(state == 0);
  check_collectives(nccl_communicator(comm), DType::f16);
  CHECK(call_nccl("ncclCommAbort", comm) == 0);
}

}  // namespace
}  // namespace hostjit::test
