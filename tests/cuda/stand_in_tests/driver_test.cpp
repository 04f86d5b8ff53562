// Contexts, memory, streams and graphs.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <thread>

#include "cuda/stand_in_tests/bench.hpp"

namespace hostjit::test {
namespace {

constexpr int thread_local_mode = 1;

struct Streams : Bench {
  void* increment = kernel_of(module_around("ld.b64 %d0, [%own]; add.s64 %d0, %d0, 1;"));
  void* one = made_by("cuStreamCreate", 1);
  void* other = made_by("cuStreamCreate", 1);
  void* blocking = made_by("cuStreamCreate", 0);
  void* event = made_by("cuEventCreate", 2);
  Address word = upload(Words{0});
  void* graph = nullptr;
  void* instance = nullptr;

  static std::uint64_t read_on(void* stream, Address address) {
    std::uint64_t value = 99;
    cu("cuMemcpyDtoHAsync", &value, address, sizeof value, stream);
    CHECK(value == 99);
    cu("cuStreamSynchronize", stream);
    return value;
  }

  void order(void* earlier, void* later) const {
    cu("cuEventRecord", event, earlier);
    cu("cuStreamWaitEvent", later, event, 0);
  }
};

TEST_CASE_FIXTURE(Streams, "the host cannot follow a device pointer") {
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    std::signal(SIGSEGV, SIG_DFL);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    _exit(*reinterpret_cast<volatile char*>(word));
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WIFSIGNALED(status));
}

TEST_CASE_FIXTURE(Streams, "work runs only when something that follows it is waited for") {
  launch(increment, word, 1, one);
  CHECK(read_on(other, word) == 0);
  CHECK(read_on(nullptr, word) == 0);
  cu("cuStreamWaitEvent", other, event, 0);
  CHECK(read_on(other, word) == 0);
  stand_in_set("drop_wait", 1);
  order(one, other);
  CHECK(read_on(other, word) == 0);
  order(one, other);
  launch(increment, word, 1, one);
  cu("cuEventRecord", event, one);
  CHECK(read_on(other, word) == 1);

  stand_in_set("patience", 1);
  CHECK(cu_status("cuEventQuery", event) == not_ready);
  CHECK(cu_status("cuEventQuery", event) == 0);
  launch(increment, word, 1, blocking);
  CHECK(read_on(nullptr, word) == 3);
  launch(increment, word);
  CHECK(read_on(blocking, word) == 4);
}

TEST_CASE_FIXTURE(Streams,
                  "memory lives from its allocation's place in a stream to its release's") {
  const std::int64_t before = stand_in_count("allocations");
  Address block = 0;
  cu("cuMemAllocAsync", &block, 8, one);
  CHECK(stand_in_count("allocations") == before + 1);
  SUBCASE("in order") {
    CHECK(read_on(one, block) == 0x7FF57FF57FF57FF5);
    launch(increment, block, 1, one);
    cu("cuMemFreeAsync", block, one);
    CHECK(cu_status("cuMemFreeAsync", block, one) == invalid_value);
    CHECK(cu_status("cuStreamSynchronize", one) == 0);
    CHECK(stand_in_count("allocations") == before);
  }
  SUBCASE("too early") {
    launch(increment, block, 1, other);
    CHECK(cu_status("cuStreamSynchronize", other) == illegal_address);
  }
  SUBCASE("too late") {
    order(one, other);
    launch(increment, block, 1, other);
    cu("cuMemFreeAsync", block, one);
    cu("cuStreamSynchronize", one);
    CHECK(cu_status("cuStreamSynchronize", other) == illegal_address);
  }
}

TEST_CASE_FIXTURE(Streams, "bad calls are rejected") {
  Address block = 0;
  void* parameters = &word;
  const auto launch_as = [&](unsigned grid_y, unsigned block_x, unsigned shared) {
    return cu_status("cuLaunchKernel", increment, 1, grid_y, 1, block_x, 1, 1, shared, nullptr,
                     &parameters, nullptr);
  };
  const std::int64_t before = stand_in_count("rejections");
  CHECK(launch_as(0, 1, 0) == invalid_value);
  CHECK(launch_as(65536, 1, 0) == invalid_value);
  CHECK(launch_as(1, 1025, 0) == invalid_value);
  CHECK(launch_as(1, 1, 49153) == invalid_value);
  CHECK(cu_status("cuMemAlloc", &block, 0) == invalid_value);
  CHECK(cu_status("cuMemsetD8Async", word, 0, 9, one) == invalid_value);
  CHECK(cu_status("cuMemcpyDtoDAsync", word, &block, 8, one) == invalid_value);
  CHECK(stand_in_count("rejections") == before + 7);
  CHECK(cu_status("cuMemAlloc", &block, 1ULL << 40) == out_of_memory);
  cu("cuFuncSetAttribute", increment, 8, 50000);
  CHECK(launch_as(1, 1, 49153) == 0);
  cu("cuStreamDestroy", other);
  CHECK(launch(increment, word, 1, other) == invalid_handle);
  std::thread([&] { CHECK(launch(increment, word) == invalid_context); }).join();

  const CurrentContext second(1);
  CHECK(launch(increment, word) == invalid_handle);
  CHECK(launch(kernel_of(module_around("")), word) == 0);
  CHECK(cu_status("cuCtxSynchronize") == illegal_address);
}

TEST_CASE_FIXTURE(Streams, "a graph freezes its arguments until they are set") {
  cu("cuStreamBeginCapture", one, thread_local_mode);
  launch(increment, word, 1, one);
  order(one, other);
  launch(increment, word, 1, other);
  order(other, one);
  launch(increment, word, 1, one);
  int status = 0;
  void** nodes = nullptr;
  std::size_t count = 0;
  cu("cuStreamGetCaptureInfo", one, &status, nullptr, nullptr, &nodes, &count);
  REQUIRE(count == 1);
  void* last = nodes[0];
  cu("cuStreamEndCapture", one, &graph);
  CHECK(read_on(one, word) == 0);

  cu("cuGraphInstantiateWithFlags", &instance, graph, 0);
  cu("cuGraphLaunch", instance, one);
  Address second = upload(Words{0});
  void* parameters = &second;
  const struct {
    void* function;
    unsigned extents[7];
    void* pointers[4];
  } node{increment, {1, 1, 1, 1, 1, 1, 0}, {static_cast<void*>(&parameters)}};
  cu("cuGraphExecKernelNodeSetParams", instance, last, &node);
  cu("cuGraphLaunch", instance, other);
  cu("cuGraphDestroy", graph);
  CHECK(cu_status("cuGraphExecKernelNodeSetParams", instance, last, &node) == invalid_value);
  cu("cuGraphExecDestroy", instance);
  CHECK(read_on(other, word) == 5);
  CHECK(read_on(other, second) == 1);
}

TEST_CASE_FIXTURE(Streams, "a capture is spoilt by what may not happen during it") {
  Address block = 0;
  void* outside = made_by("cuEventCreate", 2);
  cu("cuEventRecord", outside, other);
  CHECK(cu_status("cuStreamBeginCapture", nullptr, thread_local_mode) == capture_unsupported);
  const std::pair<std::function<int()>, Result> mistakes[] = {
      {[&] { return cu_status("cuStreamSynchronize", blocking); }, capture_unsupported},
      {[&] { return cu_status("cuCtxSynchronize"); }, capture_unsupported},
      {[&] { return cu_status("cuMemAlloc", &block, 8); }, capture_unsupported},
      {[&] { return cu_status("cuMemFreeAsync", word, blocking); }, invalid_value},
      {[&] { return cu_status("cuStreamWaitEvent", blocking, outside, 0); }, capture_isolation},
      {[&] { return cu_status("cuEventQuery", event); }, captured_event},
      {[&] { return launch(increment, word); }, capture_implicit},
  };
  for (const auto& [mistake, status] : mistakes) {
    cu("cuStreamBeginCapture", blocking, thread_local_mode);
    cu("cuEventRecord", event, blocking);
    CHECK(mistake() == status);
    CHECK(launch(increment, word, 1, blocking) == capture_invalidated);
    CHECK(cu_status("cuStreamEndCapture", blocking, &graph) == capture_invalidated);
  }
  cu("cuStreamBeginCapture", one, thread_local_mode);
  order(one, other);
  launch(increment, word, 1, other);
  std::thread([&] {
    const CurrentContext same;
    CHECK(cu_status("cuMemAlloc", &block, 8) == 0);
    CHECK(cu_status("cuStreamEndCapture", one, &graph) == capture_wrong_thread);
  }).join();
  CHECK(cu_status("cuStreamEndCapture", one, &graph) == capture_unjoined);
}

TEST_CASE_FIXTURE(Streams, "a graph's allocation must be freed between launches") {
  Address block = 0;
  cu("cuStreamBeginCapture", one, thread_local_mode);
  cu("cuMemAllocAsync", &block, 8, one);
  cu("cuMemsetD32Async", block, 3, 2, one);
  cu("cuStreamEndCapture", one, &graph);
  cu("cuGraphInstantiateWithFlags", &instance, graph, 0);
  cu("cuGraphLaunch", instance, one);
  CHECK(cu_status("cuGraphLaunch", instance, one) == invalid_value);
  cu("cuMemFreeAsync", block, one);
  cu("cuGraphLaunch", instance, one);
  CHECK(read_on(one, block) == 0x300000003);
}

TEST_CASE_FIXTURE(Streams, "calls are counted, from any thread, and fail on request") {
  const std::int64_t before = stand_in_count("cuLaunchKernel");
  stand_in_fail_call("cuLaunchKernel", 150);
  {
    const auto work = [&] {
      const CurrentContext same;
      for (int count = 0; count < 100; ++count) {
        launch(increment, word, 1, one);
      }
    };
    const std::jthread threads[] = {std::jthread(work), std::jthread(work)};
  }
  CHECK(read_on(one, word) == 199);
  CHECK(stand_in_count("cuLaunchKernel") == before + 200);
  CHECK(std::string(stand_in_failed_call()) == "cuLaunchKernel");
  CHECK(stand_in_count("cuLaunchKernels") == -1);
}

}  // namespace
}  // namespace hostjit::test
