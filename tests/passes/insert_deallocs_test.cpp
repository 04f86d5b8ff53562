#include "passes/after.hpp"

namespace hostjit::test {
namespace {

// Also checks that the result verifies, and that a second run changes nothing.
std::string freed(const std::string& results, const std::string& body) {
  const std::string program =
      "func @f(%x: f32[4], %c: bool, %n: i64) -> (" + results + ") {" + body + "}";
  const std::string once = after({"insert-deallocs", "verify-ownership"}, program);
  CHECK(after({"insert-deallocs"}, once) == once);
  return body_after({}, once);
}

TEST_CASE("a view keeps its base alive; an unused buffer goes at once; a result is never freed") {
  CHECK(freed("f32[2], f32[2]",
              "%a = neg(%x) %v = slice(%a, stop=2) %idle = abs(%x) %b = neg(%v) %w = slice(%b) "
              "return %w, %w") ==
        "%a = neg(%x); %v = slice(%a, stop=2); %idle = abs(%x); dealloc(%idle); %b = neg(%v); "
        "dealloc(%a); %w = slice(%b); return %w, %w");
}

TEST_CASE("frees at one point come in the order of definition") {
  CHECK(freed("f32[4]", "%a = neg(%x) %b = abs(%x) %y = add(%b, %a) return %y") ==
        "%a = neg(%x); %b = abs(%x); %y = add(%b, %a); dealloc(%a); dealloc(%b); return %y");
}

TEST_CASE("what a loop makes is freed in it, and what it only uses is freed after it") {
  CHECK(freed("", "%a = neg(%x) for %i in range(0, %n, 1) { %b = neg(%a) %d = neg(%b) }") ==
        "%a = neg(%x); for %i in range(0, %n, 1) {; %b = neg(%a); %d = neg(%b); dealloc(%b); "
        "dealloc(%d); }; dealloc(%a); return");
}

TEST_CASE("a free sinks into nested branches, to the earliest point of each") {
  CHECK(freed("", "%a = neg(%x) if %c { if %c { %v = load(%a, 0) %u = neg(%v) } }") ==
        "%a = neg(%x); if %c {; if %c {; %v = load(%a, 0); dealloc(%a); %u = neg(%v); } else {; "
        "dealloc(%a); }; } else {; dealloc(%a); }; return");
}

TEST_CASE("a last use hands the reference over, and any other tensor is retained") {
  CHECK(freed("f32[4]", "%a = neg(%x) %r = if %c { yield %a } else { yield %x } return %r") ==
        "%a = neg(%x); %r = if %c {; yield %a; } else {; dealloc(%a); %0 = retain(%x); yield %0; "
        "}; return %r");
  CHECK(freed("",
              "%p, %q = for %i in range(0, %n, 1) carry(%a = %x, %b = %x) { %s = add(%a, %b) yield "
              "%s, %s }") ==
        "%0 = retain(%x); %1 = retain(%x); %p, %q = for %i in range(0, %n, 1) carry(%a = %0, %b = "
        "%1) {; %s = add(%a, %b); "
        "dealloc(%a); dealloc(%b); %2 = retain(%s); yield %s, %2; }; dealloc(%p); dealloc(%q); "
        "return");
}

TEST_CASE("values that are only ever borrowed need no bookkeeping") {
  const std::string text =
      freed("f32[4]", "%r = if %c { yield %x } else { %v = slice(%x) yield %v } return %r");
  CHECK(occurrences(text, "retain") + occurrences(text, "dealloc") == 0);
}

TEST_CASE("a buffer with a dealloc is left to the user") {
  CHECK(freed("", "%a = neg(%x) %b = neg(%a) %u = neg(%n) dealloc(%a)") ==
        "%a = neg(%x); %b = neg(%a); dealloc(%b); %u = neg(%n); dealloc(%a); return");
}

TEST_CASE("a buffer that the user frees on one path and passes on along another survives passes") {
  const std::string start = "func @f(%x: f32[2, 2], %c: bool) { %t = neg(%x) ";
  const std::string unused =
      start + "if %c { %r = if %c { yield %t } else { yield %t } } else { dealloc(%t) } }";
  CHECK_NOTHROW(after(passes::pipeline({}), after({"simplify"}, unused)));
  const std::string copied =
      start +
      "%r = if %c { %p = permute(%t, dims=[1, 0]) %v = reshape(%p, shape=[4]) yield %v } "
      "else { dealloc(%t) %u = full(0.0) : f32[4] yield %u } return %r }";
  CHECK(occurrences(after({"decompose", "insert-deallocs", "verify-ownership"}, copied),
                    "dealloc(%t)") == 2);
}

}  // namespace
}  // namespace hostjit::test
