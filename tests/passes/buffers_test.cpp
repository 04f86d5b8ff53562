// The passes that decide where results are written and where buffers lie.
#include "passes/after.hpp"

namespace hostjit::test {
namespace {

std::string compiled(const std::string& results, const std::string& body) {
  const std::string text =
      after(passes::pipeline(),
            "func @f(%x: f32[N, 16], %w: f32[16, 16], %s: f32[4, 4], %c: bool, %n: i64) -> (" +
                results + ") {" + body + "}");
  CHECK(after({"insert-allocs", "insert-deallocs", "verify-ownership"}, text) == text);
  return text;
}

TEST_CASE("a destination that overlaps an operand is written by way of a temporary") {
  const std::string head = "func @f(inout %t: f32[4, 4]) {";
  CHECK(body_after({"insert-allocs"}, head + "%v = permute(%t, dims=[1, 0]) neg(%v, out=%t) }") ==
        "%v = permute(%t, dims=[1, 0]); %0 = alloc() : f32[4, 4]; neg(%v, out=%0); copy(%0, "
        "out=%t); return");
  CHECK(body_after({"insert-allocs"}, head + "neg(%t, out=%t) }") == "neg(%t, out=%t); return");
}

TEST_CASE("a chain of products alternates between two places, and its result is not in the arena") {
  const std::string text = compiled("f32[N, 16]",
                                    "%a = matmul(%x, %w) %b = matmul(%a, %w) %d = matmul(%b, %w) "
                                    "%e = matmul(%d, %w) %y = matmul(%e, %w) return %y");
  CHECK(occurrences(text, "alloc(offset=0)") == 2);
  CHECK(occurrences(text, "alloc(offset=64*N)") == 2);
  check_contains(text, "%y = alloc() :");
}

TEST_CASE("a kernel writes over its dead operand, but a product does not") {
  const std::string text = compiled(
      "f32[N, 16]", "%a = matmul(%x, %w) %b = softmax(%a, dim=1) %y = matmul(%b, %w) return %y");
  check_contains(text, "softmax(%a, dim=1, out=%a)");
  check_contains(text, R"(matmul(%a, %w, method="by_size", out=%y))");
}

TEST_CASE("a carried buffer has as many copies as can be live together") {
  const std::string loop =
      "%p, %q = for %i in range(0, %n, 1) carry(%a = %x, %b = %x) { %t = add(%a, %b) ";
  check_contains(compiled("f32[N, 16]", loop + "yield %t, %x } return %p"), "copies=2");
  check_contains(compiled("f32[N, 16]", loop + "yield %b, %t } return %p"), "copies=3");
  check_contains(
      compiled("f32[N, 16]",
               loop + "%r = if %c { yield %t } else { yield %a } yield %r, %x } return %p"),
      "pooled=true");
}

TEST_CASE(
    "a buffer whose size only a run tells, or that is huge and may not be reached, is pooled") {
  check_contains(
      compiled("", "for %i in range(0, %n, 1) { %t = alloc() : f32[%i] full(0.0, out=%t) }"),
      "pooled=true");
  check_contains(compiled("", "if %c { %t = alloc() : f32[N, N] full(0.0, out=%t) }"),
                 "pooled=true");
  check_contains(compiled("", "if %c { %t = alloc() : f32[N, 32] full(0.0, out=%t) }"), "offset=0");
}

TEST_CASE("small temporaries go on the stack and share it, within the frame budget") {
  CHECK(occurrences(compiled("f32[4, 4]",
                             "%a = matmul(%s, %s) %b = matmul(%a, %s) %d = matmul(%b, %s) %y = "
                             "matmul(%d, %s) return %y"),
                    "alloca()") == 2);
  std::string body;
  std::string uses;
  for (int each = 0; each < 20; ++each) {
    body += "%t" + std::to_string(each) + " = alloc() : f32[128]\n";
    uses += "full(0.0, out=%t" + std::to_string(each) + ")\n";
  }
  CHECK(occurrences(compiled("", body + uses), "alloca()") == 4096 / 512);
}

TEST_CASE("an unknown pass, or skipping a needed one, is refused") {
  check_contains(refusal([] { after({"fuze"}, "func @f() { }"); }), "there is no pass 'fuze'");
  check_contains(refusal([] { passes::pipeline(std::vector<std::string>{"insert-deallocs"}); }),
                 "cannot be skipped");
}

}  // namespace
}  // namespace hostjit::test
