#include "analysis/ownership.hpp"

#include "analysis/post_dominators.hpp"
#include "checks.hpp"
#include "text/parser.hpp"

namespace hostjit::analysis {
namespace {

std::string program(const std::string& body) {
  return "func @f(%x: f32[4], %c: bool, %n: i64) {\n%t = alloc() : f32[4]\n" + body + "\n}";
}

std::string verdict(const std::string& body, Deallocs deallocs = Deallocs::as_written) {
  const auto function = text::parse(program(body));
  return test::refusal<ProgramError>([&] { verify_ownership(*function, deallocs); });
}

void check_fault(const std::string& body, const std::string& message,
                 Deallocs deallocs = Deallocs::as_written) {
  const std::string found = verdict(body, deallocs);
  INFO(body, "\n", found);
  CHECK(found.starts_with(test::marked_place(program(body))));
  test::check_contains(found, message);
}

TEST_CASE("each fault in a user's program is reported at its place") {
  check_fault("dealloc(%t)\n dealloc(%t) // here", "double free of %t");
  check_fault("if %c { dealloc(%t) }\n dealloc(%t) // here", "freed here, on some paths");
  check_fault("for %i in range(0, %n, 1) {\n dealloc(%t) // here\n}",
              "every iteration would free it");
  check_fault("%v = slice(%t, stop=2)\n dealloc(%t)\n %y = neg(%v) // here",
              "use after free of %v, which may refer to %t");
  check_fault("if %c { dealloc(%t) }\n full(0.0, out=%t) // here", "use after free of %t");
  check_fault("%r = if %c { yield %t } else { yield %x }\n dealloc(%t)\n %y = neg(%r) // here",
              "use after free of %r");
  check_fault(
      "%y = for %i in range(0, %n, 1) carry(%a = %x) {\n %u = neg(%a)\n dealloc(%u)\n yield %u // "
      "here\n}",
      "use after free of %u");
  check_fault("%u = alloc() : f32[4] // here\n if %c { dealloc(%u) }",
              "leak: %u is not freed on every path");
  check_fault("dealloc(%x) // here", "cannot free the argument %x");
  check_fault("%r = if %c { yield %t } else { yield %x }\n dealloc(%r) // here",
              "may refer to the argument %x");
  check_fault("%k = constant(values=[1]) : f32[1]\n dealloc(%k) // here",
              "cannot free the constant %k");
  check_fault("%s = alloca() : f32[4]\n dealloc(%s) // here", "cannot free the alloca %s");
  check_fault("%v = slice(%t, stop=2)\n dealloc(%v) // here", "which is a view");
  check_fault("%r = if %c { yield %t } else { yield %t }\n dealloc(%r)\n dealloc(%t) // here",
              "double free of %t, which may refer to %r");
  check_fault(
      "%y = for %i in range(0, %n, 1) carry(%a = %t) {\n %u = neg(%a) dealloc(%a) yield %u }\n"
      "%z = add(%y, %t) // here",
      "use after free of %t, which may refer to %a");
  check_fault("%r = if %c { yield %t } else { yield %x }\n dealloc(%r) // here\n dealloc(%t)",
              "may refer to the argument %x");
  check_fault(
      "%p, %q = if %c { yield %t, %t } else { yield %t, %t }\n dealloc(%p)\n %y = neg(%q) // here",
      "use after free of %q");
  check_fault(
      "for %i in range(0, %n, 1) { %r = if %c { yield %t } else { yield %t }\n dealloc(%r) // "
      "here\n}",
      "may share one buffer");
  check_fault("%r = if %c { yield %t } else { yield %t } dealloc(%t)\n dealloc(%r) // here",
              "may share one buffer");
  check_fault(
      "%y = while carry(%a = %t) {\n dealloc(%a) // here\n cond %c } do { %u = neg(%x) yield %u }",
      "in the condition");
  check_fault(
      "%r = alloca_scope {\n %s = alloca() : f32[4]\n %v = slice(%s, stop=2)\n yield %v // here\n}",
      "an alloca escapes");
  check_fault(
      "%y = for %i in range(0, %n, 1) carry(%a = %x) {\n %r = if %c { %s = alloca() : f32[4] yield "
      "%s } else { yield %a }\n yield %r // here\n}",
      "an alloca escapes");
  check_fault("%v = slice(%x, stop=2)\n full(0.0, out=%v) // here",
              "read-only unless declared inout");
  check_fault(
      "%y = for %i in range(0, %n, 1) carry(%a = %t) {\n store(%a, 1.0, 0) // here\n yield %x }",
      "may refer to the argument %x");
}

TEST_CASE("right ways to manage memory by hand pass") {
  for (const char* body : {
           "",
           "if %c { dealloc(%t) } else { %y = neg(%t) dealloc(%t) }",
           "%y = for %i in range(0, %n, 1) carry(%a = %t) { %u = neg(%a) dealloc(%a) yield %u } "
           "dealloc(%y)",
           "%y = for %i in range(0, %n, 1) carry(%a = %t) { neg(%a, out=%a) yield %a } %z = "
           "neg(%y) dealloc(%t)",
           "%r = if %c { yield %t } else { dealloc(%t) %u = neg(%x) yield %u } dealloc(%r)",
           "%y = for %i in range(0, %n, 1) carry(%a = %t) { add(%a, %t, out=%a) yield %a } "
           "dealloc(%y)",
           "%p, %q = if %c { yield %t, %t } else { yield %t, %t } %y = add(%p, %q) dealloc(%p)",
           "%u = retain(%t) dealloc(%t) %y = neg(%u) dealloc(%u)",
           "%s = alloca() : f32[4] %y = for %i in range(0, %n, 1) carry(%a = %x) { yield %s }",
       }) {
    CHECK(verdict(body) == "no error");
  }
}

TEST_CASE("once deallocs are complete, every reference must end exactly once") {
  const Deallocs complete = Deallocs::complete;
  CHECK(verdict("dealloc(%t)", complete) == "no error");
  check_fault("dealloc(%t)\n %u = neg(%x) // here", "leak: %u is never freed", complete);
  check_fault(
      "%y = for %i in range(0, %n, 1) carry(%a = %t) { // here\n %u = neg(%a) yield %u } "
      "dealloc(%y)",
      "leak: %a", complete);
  check_fault("%r = if %c { yield %t } else { dealloc(%t)\n yield %x // here\n} dealloc(%r)",
              "is not owned", complete);
  check_fault("%p, %q = alloca_scope {\n yield %t, %t // here\n} dealloc(%p) dealloc(%q)",
              "double free of %t", complete);
}

TEST_CASE("the lowest common ancestor is the one that walking up the parents finds") {
  const auto function = text::parse(
      program("%a = neg(%x) for %i in range(0, %n, 1) { %b = neg(%x) if %c { %d = neg(%x) } else { "
              "while { cond %c } do { %e = neg(%x) } } %g = neg(%x) } %h = neg(%x)"));
  const PostDominatorTree tree(*function);
  const auto is_under = [&](const ir::Operation* operation, const ir::Operation* ancestor) {
    while (operation != nullptr && operation != ancestor) {
      operation = tree.parent(*operation);
    }
    return operation != nullptr;
  };
  for (const ir::Operation& first : function->operations()) {
    for (const ir::Operation& second : function->operations()) {
      const ir::Operation* expected = &first;
      while (!is_under(&second, expected)) {
        expected = tree.parent(*expected);
      }
      CHECK(&tree.lowest_common_ancestor(first, second) == expected);
    }
  }
}

}  // namespace
}  // namespace hostjit::analysis
