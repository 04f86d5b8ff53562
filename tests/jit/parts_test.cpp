// Long blocks are split into parts, between which values pass through the frame.
#include <fmt/format.h>

#include "api/data.hpp"

namespace hostjit::test {
namespace {

// %v0 times %w, `count` times over, with a sum of scalars beside it.
std::string chain(int count) {
  std::string text = "%s0 = cast(%n, dtype=f64) ";
  for (int step = 0; step < count; ++step) {
    text += fmt::format("%v{1} = matmul(%v{0}, %w) %s{1} = add(%s{0}, 0.5)\n", step, step + 1);
  }
  return text;
}

TEST_CASE("a long program is split, and computes the same") {
  const Program program = parse(
      "func @f(%v0: f32[B, 2], %w: f32[2, 2], %n: i64, %c: bool) -> (f32[B, 2], f64) { %early = "
      "not(%c)" +
      chain(700) + "assert(%early) %y = add(%v700, %v3) return %y, %s700 }");
  CHECK(occurrences(emit_code(program, CodeFormat::llvm), "define internal i32 @part") > 5);
  const Executable f = compile(program);
  const std::vector<Datum> results =
      f({floats({1, 2}, {1, 0}), floats({2, 2}, {1, 1, 0, 1}), 2L, false});
  CHECK(values(results[0]) == Floats{2, 703});
  CHECK(std::get<double>(results[1]) == 352);
  check_contains(refusal<RunError>(
                     [&] { f({floats({1, 2}, {1, 0}), floats({2, 2}, {1, 1, 0, 1}), 2L, true}); }),
                 "<text>:701:1:");
}

TEST_CASE("so is a long loop body, with its carried values and its allocas") {
  const Program program = parse(
      "func @f(%x: f32[B, 2], %w: f32[2, 2], %k: i64) -> (f32[B, 2], f64) {"
      "%y, %t = for %n in range(0, %k, 1) carry(%v0 = %x, %sum = 0.0) { %cell = alloca() : f64[B] "
      "store(%cell, %sum, 0)" +
      chain(300) +
      "%old = load(%cell, 0) %new = add(%old, %s300) yield %v300, %new } return %y, %t }");
  const std::vector<Datum> results =
      compile(program)({floats({1, 2}, {1, 0}), floats({2, 2}, {1, 1, 0, 1}), 3L});
  CHECK(values(results[0]) == Floats{1, 900});
  CHECK(std::get<double>(results[1]) == 453);
}

TEST_CASE("the code holds no address, and equal programs give equal code") {
  const std::string text =
      "func @f(%x: f32[B, 2]) -> (f32[B, 2]) { %w = constant(values=[1, 2, 3, 4]) : f32[2, 2] %h = "
      "matmul(%x, %w) %y = matmul(%h, %w) return %y }";
  const Program kept = parse(text);
  const std::string code = emit_code(kept, CodeFormat::llvm);
  CHECK(occurrences(code, "inttoptr (") == 0);
  CHECK(emit_code(parse(text), CodeFormat::llvm) == code);
}

}  // namespace
}  // namespace hostjit::test
