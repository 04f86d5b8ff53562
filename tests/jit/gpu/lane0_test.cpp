// The lane-0 region: its text, its shared memory and its code. tests/cuda runs it.
#include "kernel/lane0.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "hostjit/error.hpp"
#include "jit/gpu/compiled.hpp"
#include "passes/pipeline.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

namespace hostjit::testing {
namespace {

using Offsets = std::vector<std::int64_t>;

std::string example() {
  std::stringstream text;
  text << std::ifstream("examples/lane0.hir").rdbuf();
  return text.str();
}

struct Planned {
  explicit Planned(const std::string& program)
      : function(passes::run(*text::parse(program, {}), passes::pipeline(), {}, {.gpu = true})),
        kernel(kernel::lower_lane0(
            *function,
            *std::ranges::find(function->operations(), ir::Opcode::lane0, &ir::Operation::opcode))),
        plan(kernel::plan_shared(kernel.region)) {}

  Offsets offsets(kernel::Lane0Buffer::Role role) const {
    Offsets result;
    for (const std::size_t buffer : kernel.region.with_role(role)) {
      result.push_back(plan.offsets[buffer]);
    }
    std::ranges::sort(result);
    return result;
  }

  passes::FunctionPtr function;
  kernel::Lane0Kernel kernel;
  kernel::SharedPlan plan;
};

constexpr auto argument = kernel::Lane0Buffer::Role::argument;
constexpr auto result = kernel::Lane0Buffer::Role::result;

TEST_CASE("results take the bytes of the arguments") {
  CHECK(Planned(example()).plan.bytes == (128 + 256) * 4);
}

TEST_CASE("ptxas finds 1,536 bytes in the example" * doctest::skip(!has_ptxas())) {
  for (const int architecture : {80, 90, 100}) {
    const auto kernels = assemble(compile_kernels(example(), architecture).ptx, architecture);
    REQUIRE(kernels.size() == 1);
    CHECK(kernels.begin()->second.shared_bytes == 1536);
    CHECK(kernels.begin()->second.spilled_bytes == 0);
  }
}

TEST_CASE("a region with no arguments gets fresh buffers") {
  const Planned planned(
      program_of("", "%x, %y = lane0 { %a = arange(16); %b = full(1.0) : f32[32]; yield %a, %b }"));
  CHECK(planned.offsets(result) == Offsets{0, 128});
  CHECK(planned.plan.bytes == 256);
}

TEST_CASE("a result reuses an argument of another dtype and rank") {
  const Planned planned(
      program_of("%x: f16[4, 8, 4]", "%y = lane0 { %a = argmax(%x, dim=2); yield %a }"));
  CHECK(planned.offsets(argument) == Offsets{0});
  CHECK(planned.offsets(result) == Offsets{0});
  CHECK(planned.plan.bytes == 256);
}

TEST_CASE("two results share one argument") {
  const Planned planned(program_of(
      "%x: f32[32, 2]",
      "%z, %y = lane0 { %a = sum(%x, dims=[1]); %b = amin(%x, dims=[1]); yield %a, %b }"));
  CHECK(planned.offsets(result) == Offsets{0, 128});
  CHECK(planned.plan.bytes == 256);
}

TEST_CASE("results that outgrow the arguments get more") {
  CHECK(Planned(program_of("%x: i8[32]", "%y = lane0 { %a = cumsum(%x, dim=0); yield %a }"))
            .plan.bytes == 256);
}

TEST_CASE("each warp of a block has bytes of its own") {
  const std::string program =
      program_of("%x: f32[N, 48]", "%y = lane0(rows=true) { %a = cumsum(%x, dim=1); yield %a }");
  const std::string ptx = compile_kernels(program).ptx;
  CHECK(Planned(program).kernel.warps == 4);
  CHECK(occurrences(ptx, "_shared[768]") == 1);
  CHECK(occurrences(ptx, "bar.warp.sync") == 3);
}

TEST_CASE("the tail of a block reduction is a region") {
  const std::array partials{kernel::Partials{kernel::Reduction::argmax, DType::f32}};
  CHECK(kernel::to_string(kernel::reduction_tail(partials, 8)) == R"(lane0(shared=96, scalars=0) {
  argument b0: f32[8] at 0
  argument b1: i64[8] at 32
  result b2: f32[] at 0
  result b3: i64[] at 16
  for i0 < 1 along i1 < 8 {
    %0 = b0[1*i1] : f32
    %1 = b1[1*i1] : i64
    %2 = max(%0) : f32
    %3 = argmax(%0, %1) : i64
    b2[0] = %2
    b3[0] = %3
  }
}
)");
}

TEST_CASE("a region prints and parses after every pass") {
  const std::string program =
      program_of("%x: f32[N, 8]", "%y = lane0(rows=true) { %a = softmax(%x, dim=1); yield %a }");
  const auto observe = [](std::string_view /*pass*/, const ir::Function& function) {
    const std::string printed = text::print(function);
    CHECK(occurrences(printed, "lane0(rows=true") == 1);
    CHECK(text::print(*text::parse(printed, {})) == printed);
  };
  passes::run(*text::parse(program, {}), passes::pipeline(), observe, {.gpu = true});
}

TEST_CASE("a region that one lane cannot run is refused") {
  struct Case {
    const char* parameters;
    const char* head;
    const char* operation;
    const char* message;
  };
  for (const Case& each : {
           Case{"%x: f32[N]", "", "neg(%x)", "lane0 needs constant sizes, but %x is f32[N]"},
           Case{"%x: f32[N, M]", "(rows=true)", "neg(%x)", "constant sizes after the first"},
           Case{"%x: f32[4, 4]", "", "matmul(%x, %x)", "lane0 cannot hold matmul"},
           Case{"%x: f32[4, 4]", "", "permute(%x, dims=[1, 0])", "only operations that compute"},
           Case{"%x: f32[4, 4]", "(rows=true)", "softmax(%x, dim=0)", "keep dimension 0 apart"},
           Case{"%x: f32[4, 4], %z: f32[4]", "(rows=true)", "add(%x, %z)", "rows line up"},
           Case{"%x: f32[N, 4], %z: f32[1, 4]", "(rows=true)", "add(%x, %z)", "N rows in every"},
           Case{"%x: f32[20000]", "", "sum(%x)", "80000 bytes for its arguments"},
           Case{"%x: f32[4000]", "", "neg(%x)", "16000 bytes for what it computes"},
       }) {
    const std::string body =
        std::string("%y = lane0") + each.head + " { %a = " + each.operation + "; yield %a }";
    CHECK_THROWS_WITH_AS(compile_kernels(program_of(each.parameters, body)),
                         doctest::Contains(each.message), ProgramError);
  }
}

}  // namespace
}  // namespace hostjit::testing
