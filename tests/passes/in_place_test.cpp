// Updates that can and cannot be done in place. Random programs check what they compute.
#include "passes/after.hpp"

namespace hostjit::test {
namespace {

std::string rewritten(const std::string& body, bool apart = true) {
  std::vector<std::string> names{"decompose-indexing", "write-in-place"};
  if (apart) {
    names.insert(names.begin(), "assume-dense-arguments");
  }
  return after(
      names,
      "func @f(inout %t: f32[4, N, 8], %x: f32[4, N, 8], %v: f32[8], %i: i64[P], %n: i64) {" +
          body + "}");
}

// With %a as the tensor to update along dimension 1, and %b as the result.
const std::string update =
    " %p = permute(%a, dims=[1, 0, 2]) %u = index_put(%p, %v, %i) %b = permute(%u, dims=[1, 0, "
    "2]) ";
const std::string of_argument = "%a = permute(%t, dims=[0, 1, 2])" + update;
const std::string loop = " in range(0, %n, 1) carry";

TEST_CASE("write-in-place leaves no copy of a tensor that is stored back, dead or carried") {
  for (const std::string& body : std::vector<std::string>{
           of_argument + "%s = sum(%b) copy(%b, out=%t) %m = amax(%b) return %s, %m",
           of_argument + "%r = reshape(%b, shape=[-1]) %s = sum(%r) copy(%b, out=%t) return %s",
           of_argument + "%c = copy(%b) copy(%c, out=%t) return",
           "%a = index_put(%t, %v, %i)" + update + "copy(%b, out=%t) return",
           "%c = copy(%t) %s = slice(%c, dim=1, start=%n) %o = slice(%t, dim=1, start=%n) "
           "add(%o, 1, out=%s) copy(%c, out=%t) return",
           "%a = neg(%x) %b = index_put(%a, %v, %i) return %b",
           "%r = for %k" + loop + "(%a = %t) {" + update + "yield %b } copy(%r, out=%t) return",
           "%z = neg(%x) %r = for %j" + loop + "(%o = %z) { %q = for %k" + loop + "(%a = %o) {" +
               update + "yield %b } yield %q } return %r",
           "%z = neg(%x) %r = while carry(%a = %z) { %e = load(%a, 0, 0, 0) %g = lt(%e, 1) cond %g "
           "} do {" +
               update + "yield %b } return %r",
       }) {
    INFO(body);
    CHECK(occurrences(rewritten(body), "copy(") == 0);
  }
}

TEST_CASE("write-in-place updates one layer of a stacked cache") {
  const std::string text = rewritten(
      "%l = select(%t, dim=0, index=2) %u = index_put(%l, %v, %i) %c = copy(%t) "
      "%s = select(%c, dim=0, index=2) copy(%u, out=%s) %m = sum(%u) copy(%c, out=%t) return %m");
  CHECK(occurrences(text, "copy(") == 0);
}

TEST_CASE("write-in-place copies a read-only tensor once, before the loop that updates it") {
  const std::string text =
      rewritten("%r = for %k" + loop + "(%a = %x) {" + update + "yield %b } return %r");
  CHECK(occurrences(text, "copy(") == 1);
  CHECK(text.find("copy(") < text.find("for "));
  check_contains(text, "yield %x");
}

TEST_CASE("write-in-place keeps a copy that the program could tell from its source") {
  for (const std::string& body : std::vector<std::string>{
           of_argument + "%old = sum(%t) copy(%b, out=%t) return %old",
           of_argument + "copy(%b, out=%t) return %b",
           of_argument + "copy(%b, out=%t) neg(%t, out=%t) %s = sum(%b) return %s",
           of_argument + "%r = reshape(%b, shape=[-1]) neg(%r, out=%r) copy(%b, out=%t) return",
           "%a = neg(%x)" + update + "%s = add(%a, %b) return %s",
           "%a = neg(%x)" + update + "return %u",
           "%a = neg(%x) for %k in range(0, %n, 1) {" + update + "add(%t, %b, out=%t) } return",
           "%r = for %k" + loop + "(%a = %x) {" + update + "add(%a, %b, out=%t) yield %b } return",
       }) {
    INFO(body);
    CHECK(occurrences(rewritten(body), "%u = copy(%p)") == 1);
  }
}

TEST_CASE("write-in-place minds arguments that may overlap") {
  const std::string body = of_argument + "%s = add(%b, %x) copy(%b, out=%t) return %s";
  CHECK(occurrences(rewritten(body), "copy(") == 0);
  CHECK(occurrences(rewritten(body, false), "copy(") == 2);
}

}  // namespace
}  // namespace hostjit::test
