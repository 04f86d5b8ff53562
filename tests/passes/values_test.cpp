// The passes that work on values, before there are buffers.
#include "passes/after.hpp"

namespace hostjit::test {
namespace {

std::string program(const std::string& results, const std::string& body) {
  return "func @f(%x: f32[B, 8], %w: f32[8, 8], %k: i64[B], %n: i64) -> (" + results + ") {" +
         body + "}";
}

TEST_CASE("simplify folds constants, and drops repeats, identities and what is unused") {
  CHECK(body_after({"simplify"},
                   program("f32[B, 8]",
                           "%two = add(1, 1) %a = mul(%x, %two) %b = mul(%x, 2) %same = mul(%b, "
                           "1.0) %idle = exp(%x) %y = add(%a, %same) return %y")) ==
        "%a = mul(%x, 2); %y = add(%a, %a); return %y");
  check_contains(
      after({"simplify"},
            program("f32[B, 8]", "%r = arange(8) %s = mul(%r, 0.5) %y = add(%x, %s) return %y")),
      "constant(values=[0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5])");
}

TEST_CASE("simplify keeps results fresh, errors, reads after writes, and sizes as written") {
  for (const auto& [results, body] : std::vector<std::pair<std::string, std::string>>{
           {"f32[B, 8]", "%y = mul(%x, 1.0) return %y"},
           {"f32[B, 8], f32[B, 8]", "%a = neg(%x) %b = neg(%x) return %a, %b"},
           {"f32[B, 8]", "%a = add(%x, 0.0) %y = neg(%a) return %y"},
           {"i64", "%y = floordiv(1, 0) return %y"},
           {"f32[B, 8]",
            "%t = copy(%x) %a = neg(%t) full(0.0, out=%t) %b = neg(%t) %y = add(%a, %b) return %y"},
           {"f32[B, 8]", "%one = sub(2, 1) %t = full(0.0) : f32[%one] %y = add(%x, %t) return %y"},
       }) {
    CHECK(after({"simplify"}, program(results, body)) == after({}, program(results, body)));
  }
}

TEST_CASE("fuse makes one kernel of a row's producers, reductions and consumers") {
  CHECK(body_after({"fuse"}, program("f32[B, 8]",
                                     "%s = mul(%x, %x) %m = mean(%s, dims=[1], keepdim=true) %r = "
                                     "rsqrt(%m) %y = mul(%x, %r) return %y")) ==
        "%y = fused {; %s = mul(%x, %x); %m = mean(%s, dims=[1], keepdim=true); %r = rsqrt(%m); %y "
        "= mul(%x, %r); yield %y; }; return %y");
}

TEST_CASE("fuse leaves expensive work on the sums of many rows to a kernel of its own") {
  const auto groups = [](const std::string& results, const std::string& body) {
    return occurrences(after({"fuse"}, program(results, body + " return %y")), "fused");
  };
  CHECK(groups("f32[B]", "%s = sum(%x, dims=[1]) %y = exp(%s)") == 0);
  CHECK(groups("f32[B]", "%s = sum(%x, dims=[1]) %y = neg(%s)") == 1);
  CHECK(groups("f32[8]", "%s = sum(%w, dims=[1]) %y = exp(%s)") == 1);
  CHECK(groups("f32[8]", "%s = sum(%x, dims=[0]) %y = exp(%s)") == 1);
}

TEST_CASE("fuse stores a value that is needed later, and works inside loops") {
  check_contains(
      body_after({"fuse"}, program("f32[B, 8]",
                                   "%p, %q = for %i in range(0, %n, 1) carry(%a = %x, %b = %x) { "
                                   "%c = add(%a, %b) %h = tanh(%c) yield %c, %h } return %q")),
      "%c, %h = fused {; %c = add(%a, %b); %h = tanh(%c); yield %c, %h; }");
}

TEST_CASE("fuse moves no read past a write, and mixes no reductions along different dimensions") {
  for (const char* body :
       {"%t = alloc() : f32[8, 8] %a = neg(%t) store(%t, 0.0, 0, 0) %y = abs(%a) return %y",
        "%a = softmax(%w, dim=0) %y = softmax(%a, dim=1) return %y"}) {
    CHECK(occurrences(after({"fuse"}, program("f32[8, 8]", body)), "fused") == 0);
  }
}

TEST_CASE("invariant work leaves a loop only if it cannot fail") {
  const std::string text = body_after(
      {"hoist-invariants"},
      program("f32[B, 8]",
              "%y = for %i in range(0, %n, 1) carry(%a = %x) { %e = exp(%w) %v = matmul(%e, %e) %g "
              "= index_select(%w, %k) %h = matmul(%a, %v) %z = add(%h, %g) yield %z } return %y"));
  CHECK(
      text.starts_with("%e = exp(%w); %v = matmul(%e, %e); %y = for %i in range(0, %n, 1) carry(%a "
                       "= %x) {; %g = index_select"));
}

TEST_CASE("arithmetic on sizes that can fail stays in a loop that may have no trips") {
  for (const char* work : {"slice(%x, stop=4 / %n)", "full(1.0) : f32[min(4 / B, 4)]",
                           "add(4 / %n, 1)", "add(%n * %n, 1)"}) {
    const std::string loop = std::string("for %i in range(0, %n, 1) { %e = ") + work + " }";
    CHECK(body_after({"hoist-invariants"}, program("", loop)).starts_with("for "));
  }
}

TEST_CASE("a reshape that may copy is decided at run time only where the program can tell") {
  const std::string reshape = "%t = permute(%x, dims=[1, 0]) %r = reshape(%t, shape=[-1]) ";
  check_contains(after({"decompose"}, program("f32[?]", reshape + "return %r")), "viewable");
  CHECK(occurrences(after({"decompose"}, program("f32[?]", reshape + "%y = neg(%r) return %y")),
                    "viewable") == 0);
}

TEST_CASE("a carried tensor is dense only if it is so in every iteration") {
  check_contains(
      after({"assume-dense-arguments", "infer-layouts"},
            program("",
                    "%p, %q, %r = for %i in range(0, %n, 1) carry(%a = %w, %b = %w, %c = %w) {"
                    "%t = permute(%w, dims=[1, 0]) %u = neg(%a) yield %u, %c, %t }")),
      "carry(%a: f32[8, 8] dense = %w, %b = %w, %c = %w)");
}

TEST_CASE("no carried tensor is taken to be dense if a transpose reaches it after many trips") {
  std::string results = "%r0";
  std::string carried = "%a0 = %w";
  std::string yielded;
  for (int position = 1; position < 20; ++position) {
    const std::string number = std::to_string(position);
    results += ", %r" + number;
    carried += ", %a" + number + " = %w";
    yielded += "%a" + number + ", ";
  }
  const std::string loop = results + " = for %i in range(0, %n, 1) carry(" + carried + ")";
  check_contains(
      after({"assume-dense-arguments", "infer-layouts"},
            program("", loop + " { %t = permute(%w, dims=[1, 0]) yield " + yielded + "%t }")),
      loop);
}

TEST_CASE("a scope is inlined only if the stack cannot grow by it") {
  const std::string with_alloca = "alloca_scope { %t = alloca() : f32[%n] }";
  const auto scopes = [](const std::string& body) {
    return occurrences(after({"inline-scopes"}, program("", body)), "alloca_scope");
  };
  CHECK(scopes("alloca_scope { %t = neg(%x) } %u = neg(%x)") == 0);
  CHECK(scopes("for %i in range(0, %n, 1) { " + with_alloca + " }") == 0);
  CHECK(scopes(with_alloca + with_alloca + "%u = neg(%x)") == 2);
  CHECK(scopes("alloca_scope { " + with_alloca + " } %u = neg(%x)") == 1);
}

}  // namespace
}  // namespace hostjit::test
