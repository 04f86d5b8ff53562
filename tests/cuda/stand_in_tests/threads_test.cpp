// Threads that work together, and the faults that the stand-in must find in every order.
#include <set>

#include "cuda/stand_in_tests/bench.hpp"

namespace hostjit::test {
namespace {

// Each thread writes its number to its slot, and after `between` reads that of thread `t ^
// partner`.
std::string exchange(int partner, const std::string& between, const std::string& after = "") {
  return "mov.u32 %r3, tile; mad.lo.u32 %r1, %t, 4, %r3; st.shared.b32 [%r1], %t;" + between +
         "xor.b32 %r2, %t, " + std::to_string(partner) +
         "; mad.lo.u32 %r2, %r2, 4, %r3; ld.shared.u32 %d0, [%r2];" + after;
}

TEST_CASE_FIXTURE(Bench, "barriers, shuffles and votes") {
  struct Case {
    std::string body;
    std::uint64_t (*expected)(std::uint64_t thread);
  };
  using T = std::uint64_t;
  const std::string widen = "cvt.u64.u32 %d0, %r0;";
  const std::string is_odd = "and.b32 %r1, %t, 1; setp.eq.b32 %p0, %r1, 1;";
  const Case cases[] = {
      {exchange(32, "bar.sync 0;", "bar.sync 0; st.shared.b32 [%r1], 99;"),
       [](T t) { return t ^ 32; }},
      {exchange(1, "bar.warp.sync -1;", "bar.warp.sync -1; st.shared.b32 [%r1], 99;"),
       [](T t) { return t ^ 1; }},
      {"shfl.sync.bfly.b32 %r0, %t, 4, 31, -1;" + widen, [](T t) { return t ^ 4; }},
      {"shfl.sync.down.b32 %r0, %t, 2, 31, -1;" + widen,
       [](T t) { return t % 32 < 30 ? t + 2 : t; }},
      {"shfl.sync.up.b32 %r0|%p0, %t, 1, 0, -1; selp.b32 %r0, %r0, 77, %p0;" + widen,
       [](T t) { return t % 32 == 0 ? 77 : t - 1; }},
      {"shfl.sync.idx.b32 %r0, %t, 3, 0x181F, -1;" + widen, [](T t) { return t / 8 * 8 + 3; }},
      {is_odd + "vote.sync.ballot.b32 %r0, !%p0, -1;" + widen, [](T) { return T{0x55555555}; }},
      {is_odd + "@%p0 exit; redux.sync.add.s32 %r0, 1, -1; bar.sync 0;" + widen,
       [](T t) { return T{t % 2 == 0 ? 16U : 0U}; }},
      {is_odd + "bar.red.popc.u32 %r0, 0, %p0;" + widen, [](T) { return T{32}; }},
      {"st.shared.b32 [tile], 0; bar.sync 0; red.shared.add.u32 [tile], %t; bar.sync 0;"
       "ld.shared.u32 %d0, [tile];",
       [](T) { return T{2016}; }},
  };
  for (int order = 0; order < 3; ++order) {
    stand_in_set("order", order);
    for (const auto& [body, expected] : cases) {
      INFO(body);
      Words wanted(64);
      for (T thread = 0; thread < wanted.size(); ++thread) {
        wanted[thread] = expected(thread);
      }
      CHECK(run(body, 64) == wanted);
    }
  }
}

TEST_CASE_FIXTURE(Bench, "a kernel's fault is found, and sticks") {
  struct Case {
    std::string body;
    Result status;
    std::string reason;
  };
  const std::string is_first = "setp.eq.b32 %p0, %t, 0;";
  const Case cases[] = {
      {"ld.global.b8 %h0, [%own+8];", illegal_address, "offset 512 of an allocation of 512"},
      {"ld.global.b8 %h0, [%base+-1];", illegal_address, "offset -1"},
      {"ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%base+8];", misaligned_address, "16 bytes"},
      {"ld.shared.b32 %r0, [tile+256];", illegal_address, "of shared memory"},
      {"ld.b32 %r0, [tile];", illegal_address, "neither device nor pinned"},
      {"ld.param.b64 %d0, [out+8];", illegal_address, "of parameters"},
      {"ld.global.nc.b64 %d0, [%own];", launch_failed, "ld.global.nc"},
      {"trap;", launch_failed, "k, line 11"},
      {exchange(1, ""), launch_failed, "race"},
      {exchange(1, "shfl.sync.idx.b32 %r0, %t, 0, 31, -1;"), launch_failed, "race"},
      {exchange(32, "bar.warp.sync -1;"), launch_failed, "race"},
      {exchange(1, "bar.sync 0;", "st.shared.b32 [%r1], 99;"), launch_failed, "race"},
      {exchange(32, "bar.sync 0;", "bar.warp.sync -1; st.shared.b32 [%r1], 99;"), launch_failed,
       "race"},
      {"st.shared.b32 [tile], %t;", launch_failed, "race"},
      {is_first + "@%p0 bar.sync 0; @!%p0 bar.sync 0;", launch_failed, "divergence"},
      {is_first + "@%p0 bar.warp.sync -1; bar.sync 0;", launch_failed, "divergence"},
      {is_first + "@%p0 exit; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", launch_failed, "has exited"},
      {"bar.warp.sync 1;", illegal_instruction, "own mask"},
  };
  for (const auto& [body, status, reason] : cases) {
    void* kernel = kernel_of(module_around(body));
    for (int order = 0; order < 3; ++order) {
      stand_in_set("order", order);
      CHECK(launch(kernel, upload(Words(64)), 64) == 0);
      CHECK_MESSAGE(cu_status("cuCtxSynchronize") == status, body);
      const std::string message = stand_in_last_message();
      CHECK_MESSAGE(message.find(reason) != std::string::npos, message);
      CHECK(launch(kernel, 0) == status);
      restart();
    }
  }
}

TEST_CASE_FIXTURE(Bench, "threads and blocks run in several orders") {
  void* kernel = kernel_of(module_around(
      "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 4, %t; mad.wide.u32 %own, %r0, 8, %base;"
      "atom.add.u64 %d0, [%base+224], 1;"));
  std::set<Words> orders;
  for (int order = 0; order < 3; ++order) {
    stand_in_set("order", order);
    const Address out = upload(Words(29));
    launch(kernel, out, 4, nullptr, 7);
    const Words turns = download(out, 28);
    CHECK(std::set(turns.begin(), turns.end()).size() == 28);
    orders.insert(turns);
  }
  CHECK(orders.size() == 3);
}

TEST_CASE_FIXTURE(Bench, "a barrier can be dropped") {
  stand_in_set("drop_barrier", 1);
  CHECK(run("bar.sync 0;" + exchange(1, "bar.sync 0;"), 2) == Words{1, 0});
  stand_in_set("drop_barrier", 2);
  CHECK_THROWS_WITH(run("bar.sync 0;" + exchange(1, "bar.sync 0;"), 2), doctest::Contains("race"));
}

}  // namespace
}  // namespace hostjit::test
