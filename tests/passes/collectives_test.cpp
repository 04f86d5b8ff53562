#include "passes/after.hpp"

namespace hostjit::test {
namespace {

TEST_CASE("no pass drops, merges, folds or hoists a collective") {
  const std::string text = after(passes::pipeline({}), R"(func @f(%x: f32[N], %n: i64) {
    %unused = broadcast(%x, root=0)
    %count = all_reduce(1)
    %s = for %i in range(0, %n, 1) carry(%a = %x) {
      %p = all_reduce(%x)
      %q = all_reduce(%x)
      %b = add(%p, %q)
      yield %b
    }
    return %s
  })");
  CHECK(occurrences(text, "broadcast(") == 2);
  CHECK(occurrences(text, "all_reduce(1)") == 1);
  CHECK(occurrences(text.substr(text.find("range(")), "all_reduce(%x") == 4);
  CHECK(after(passes::pipeline({}), text).find("range(") != std::string::npos);
}

TEST_CASE("a collective starts at its operand, and its buffers live until its first use") {
  const std::string body =
      body_after({"start-collectives", "insert-allocs", "overlap-collectives", "insert-deallocs"},
                 R"(func @f(%x: f32[N]) {
    %a = exp(%x)
    %b = tanh(%x)
    %r = all_reduce(%a)
    %y = add(%r, %b)
    return %y
  })");
  std::size_t at = 0;
  for (const char* step :
       {"exp(", "\"start\"", "tanh(", "\"wait\"", "dealloc(%a)", "add(", "dealloc(%r)"}) {
    at = body.find(step, at);
    REQUIRE_MESSAGE(at != std::string::npos, step, " in ", body);
  }
}

TEST_CASE("a write to the operand waits for the collective, which stays below an earlier write") {
  const std::string body = body_after({"start-collectives", "insert-allocs", "overlap-collectives"},
                                      R"(func @f(inout %x: f32[N]) {
    full(1.0, out=%x)
    %r = all_reduce(%x)
    full(2.0, out=%x)
    return %r
  })");
  CHECK(body.find("full(1") < body.find("\"start\""));
  CHECK(body.find("\"wait\"") < body.find("full(2"));
}

TEST_CASE("a product and its collective share a loop, but two collectives never do") {
  const std::vector<std::string> names{"start-collectives", "split-streams"};
  const auto function = text::parse(R"(func @f(%x: f32[B, 8], %w: f32[8, 8]) {
    %h = matmul(%x, %w)
    %p = reduce_scatter(%h, dim=1)
    %y = all_gather(%p, dim=1, size=8)
    return %y
  })");
  const std::string printed = text::print(*passes::run(*function, names, {}, {.split = 4}));
  CHECK(occurrences(printed, "stream_for") == 2);
  CHECK(printed.find("reduce_scatter") < printed.rfind("stream_for"));
}

TEST_CASE("what a collective cannot take is refused by name") {
  const std::pair<std::string, std::string> refusals[] = {
      {"%y = all_reduce(%b)", "all_reduce needs numbers, not bool"},
      {"%y = all_reduce(1.5)", "needs a tensor or an i64"},
      {"%y = all_reduce(%x, op=\"mean\")", "'op' of all_reduce must be"},
      {"%y = all_gather(%x, dim=1)", "names dimension 1"},
      {"%y = reduce_scatter(%x, size=-1)", "cannot be negative"},
      {"%y = fused { %z = all_reduce(%x)\n yield %z }", "cannot be part of a kernel"},
  };
  for (const auto& each : refusals) {
    check_contains(
        refusal([&] {
          text::parse("func @f(%x: f32[4], %b: bool[4]) {\n" + each.first + "\nreturn\n}");
        }),
        each.second);
  }
}

}  // namespace
}  // namespace hostjit::test
