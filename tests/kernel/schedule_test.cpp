// The decisions that cost speed but not correctness, and so that no comparison of results shows.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "hostjit/error.hpp"
#include "kernel/cpu_schedule.hpp"
#include "kernel/signature.hpp"
#include "text/parser.hpp"

namespace hostjit::kernel {
namespace {

// The kernel of the last operation, on a processor like AVX2.
struct Lowered {
  Lowered(const char* parameters, const char* body)
      : function(text::parse(fmt::format("func @f({}) {{\n{}\nreturn\n}}", parameters, body))),
        kernel(lower(*function, **(function->body().operations.rbegin() + 1))),
        schedule(schedule_for_cpu(kernel, {.vector_bytes = 32, .least_masked_bytes = 4})) {}

  std::string extents() const {
    std::vector<std::string> words;
    words.reserve(kernel.extents.size());
    for (const ir::Size extent : kernel.extents) {
      words.push_back(function->to_string(extent));
    }
    return fmt::format("{}", fmt::join(words, ", "));
  }
  std::string key() const { return Signature(kernel).key(); }

  std::unique_ptr<ir::Function> function;
  Kernel kernel;
  CpuSchedule schedule;
};

constexpr const char* two_cubes = "%x: f32[B, S, 64] dense, inout %y: f32[B, S, 64] dense";

TEST_CASE("axes merge as far as every access allows") {
  CHECK(Lowered(two_cubes, "neg(%x, out=%y)").extents() == "64*B*S");
  CHECK(Lowered("%b: f32[64] dense, inout %y: f32[B, S, 64] dense", "add(%y, %b, out=%y)")
            .extents() == "B*S, 64");
  CHECK(Lowered("%x: f32[B, 64], inout %y: f32[B, 64] dense", "neg(%x, out=%y)").extents() ==
        "B, 64");
}

TEST_CASE("loops follow the order of memory") {
  const Lowered lowered("%x: f32[M, N] dense",
                        "%y = alloc(order=[1, 0]) : f32[M, N]\nneg(%x, out=%y)");
  CHECK(lowered.extents() == "N, M");
  const char* square = "%x: f32[N, N] dense, inout %y: f32[N] dense";
  CHECK(Lowered(square, "sum(%x, dims=[1], out=%y)").schedule.vector_axis == 1);
  CHECK(Lowered(square, "sum(%x, dims=[0], out=%y)").schedule.vector_axis == 0);
}

TEST_CASE("a transposition goes down strips") {
  const Lowered lowered("%x: f32[N, B, M] dense, inout %y: f32[M, B, N] dense",
                        "%t = permute(%x, dims=[2, 1, 0])\ncopy(%t, out=%y)");
  CHECK(lowered.kernel.transposes);
  CHECK(lowered.extents() == "B, M, N");
  CHECK_FALSE(Lowered("%x: f32[M, N], inout %y: f32[M, N]", "copy(%x, out=%y)").kernel.transposes);
}

TEST_CASE("static extents need no more lanes than they have, and no tail if they divide") {
  const auto lanes_and_tail = [](int extent) {
    const Lowered lowered(fmt::format("inout %y: f32[{}] dense", extent).c_str(),
                          "neg(%y, out=%y)");
    return std::pair(lowered.schedule.lanes, lowered.schedule.has_tail);
  };
  CHECK(lanes_and_tail(3) == std::pair<std::int64_t, bool>(4, true));
  CHECK(lanes_and_tail(24) == std::pair<std::int64_t, bool>(8, false));
  CHECK(lanes_and_tail(64) == std::pair<std::int64_t, bool>(16, false));
  CHECK(lanes_and_tail(65) == std::pair<std::int64_t, bool>(16, true));
}

TEST_CASE("softmax parks its exponentials, unless a later pass reads the operand again") {
  const Lowered lone(two_cubes, "softmax(%x, dim=2, out=%y)");
  REQUIRE(lone.schedule.passes.size() == 3);
  CHECK_FALSE(lone.schedule.passes[0].stash);
  REQUIRE(lone.schedule.passes[2].reload);
  CHECK(lone.kernel.nodes[lone.schedule.passes[2].reload->node].opcode == ir::Opcode::exp);

  const Lowered reread(two_cubes,
                       "fused(out=[%y]) {\n%s = softmax(%x, dim=2)\n%a = add(%s, %x)\nyield %a\n}");
  CHECK_FALSE(reread.schedule.passes[2].reload);
}

TEST_CASE("kernels that differ in symbolic sizes or literals are one") {
  const std::string key = Lowered(two_cubes, "mul(%x, 2.0, out=%y)").key();
  CHECK(key == Lowered("%p: f32[N] dense, inout %q: f32[N] dense", "mul(%p, 0.1, out=%q)").key());
  CHECK(Lowered(two_cubes, "mul(%x, 2, out=%y)").key() ==
        Lowered(two_cubes, "mul(%x, 3, out=%y)").key());
  CHECK_FALSE(Lowered("inout %k: i64[N]", "rem(%k, 7, out=%k)").kernel.may_fail());
  CHECK(key != Lowered(two_cubes, "add(%x, 2.0, out=%y)").key());
  CHECK(key != Lowered(two_cubes, "mul(%y, 2.0, out=%y)").key());
}

TEST_CASE("a long reduction to one element is cut into chunks") {
  const auto items = [](const char* parameters) {
    return Lowered(parameters, "sum(%x, out=%y)").schedule.items;
  };
  CHECK(items("%x: f32[1000] dense, inout %y: f32[] dense") == 1);
  CHECK(items("%x: f32[1000, 1000] dense, inout %y: f32[] dense") == max_chunks);
}

TEST_CASE("a group that fits no loop nest is refused") {
  CHECK_THROWS_AS(Lowered(two_cubes,
                          "fused(out=[%y]) {\n%a = softmax(%x, dim=1)\n%b = softmax(%a, dim=2)\n"
                          "yield %b\n}"),
                  ProgramError);
}

}  // namespace
}  // namespace hostjit::kernel
