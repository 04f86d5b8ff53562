#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "api/data.hpp"

namespace hostjit::test {
namespace {

TEST_CASE("a built program prints as text and runs") {
  Builder builder("power");
  const Value x = builder.parameter("x", "f32[B, 2]");
  const Value n = builder.parameter("n", "i64");
  const Value w = builder.constant(floats({2, 2}, {1, 1, 0, 1}));
  const Value y = builder.add_for(0L, n, 1L, {x},
                                  [&](Value, const Builder::Values& carried) -> Builder::Operands {
                                    return {builder.add("matmul", {carried[0], w})};
                                  })[0];
  const Value pad = builder.add("full", {7.0}, "", "f32[B, " + builder.name(n) + "]");
  const Value joined = builder.add("concat", {y, pad}, "dim=1");
  CHECK(builder.type(joined) == "f32[B, %n + 2]");
  const Program program = builder.finish({joined});
  check_contains(program.text(), "func @power(%x: f32[B, 2], %n: i64) -> (f32[B, %n + 2]) {");
  CHECK(values(compile(parse(program.text()))({floats({1, 2}, {1, 0}), 3L})[0]) ==
        Floats{1, 3, 7, 7, 7});
  CHECK_THROWS_AS(builder.add("neg", {x}), ProgramError);
}

TEST_CASE("a value of another builder, or one out of sight, is an error") {
  Builder first;
  Builder second;
  const Value x = first.parameter("x", "f32[2]");
  check_contains(refusal([&] { second.add("neg", {x}); }), "belongs to another program");
  std::optional<Value> inner;
  first.add_alloca_scope([&] {
    inner = first.add("neg", {x});
    return Builder::Operands{};
  });
  check_contains(refusal([&] { first.add("neg", {*inner}); }), "out of sight");
}

TEST_CASE("a program is a value") {
  Program original = parse("func @f(%x: f32[N]) -> (f32[N]) { %y = neg(%x) return %y }");
  const std::string text = original.text();
  const Program copy = original;
  original = Program();
  CHECK(original.empty());
  CHECK(copy.text() == text);
  CHECK(values(compile(copy)({floats({1}, {2})})[0]) == Floats{-2});
}

TEST_CASE(
    "a saved program loads with its weights, each stored once, wherever its folder is moved") {
  Floats ramp(1000);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  const Program program = parse(
      R"(func @f() -> (f32[1000]) { %a = constant(name="w") %b = constant(name="w") %y = add(%a, %b) return %y })",
      {.weights = {{"w", floats({1000}, ramp)}}});
  const auto folder =
      std::filesystem::temp_directory_path() / ("hostjit-saved-" + std::to_string(getpid()));
  std::filesystem::create_directories(folder / "first");
  program.save(folder / "first/m.hir");
  std::filesystem::rename(folder / "first", folder / "second");
  CHECK(std::filesystem::file_size(folder / "second/m.safetensors") < 4200);
  CHECK(values(compile(load(folder / "second/m.hir"))({})[0]).back() == 1998);
  check_contains(refusal([&] { load(folder / "first/m.hir"); }),
                 "m.hir: error: cannot read it: No such file");
  check_contains(refusal([&] { load(folder); }), "cannot read it");
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace hostjit::test
