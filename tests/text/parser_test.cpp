#include "text/parser.hpp"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>

#include "checks.hpp"
#include "ir/rewriter.hpp"
#include "text/printer.hpp"

namespace hostjit::text {
namespace {

constexpr const char* everything =
    R"(func @all(inout %x: f32[B, 4], %y: f32[2*N + 1], %q: i64[?], %n: i64, %c: bool) -> (f32[?, 4], f64) {
  %w = constant(values=[1.0, -0.0, inf, nan]) : f32[4]
  %t = alloc(order=[1, 0]) : f32[%n + size(%q, 0), 4]
  full(-9223372036854775808, out=%t)
  assert(%c, message="a \"quoted\" {0}\n")
  %grown, %k = while carry(%a: f32[?, 4] = %x, %k = 0) {
    %more = lt(%k, N / 2)
    cond %more
  } do {
    %next = concat(%a, %t, dim=0)
    yield %next, 1
  }
  for %i in range(%n, 0, -1) {
    if %c {
      store(%x, 1e-20, 0, -1)
    }
  }
  %s = alloca_scope {
    yield 2.0
  }
  fused(out=%x) {
    %g = gelu(%x, approximate="tanh")
    %u = mul(%g, %w)
    yield %u
  }
  return %grown, %s
}
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos;
       at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST_CASE("printed text parses back to itself, and so does a clone") {
  CHECK(print(*parse(everything)) == everything);
  CHECK(print(*ir::clone(*parse(everything))) == everything);
  for (const auto& entry : std::filesystem::directory_iterator("tests/cases")) {
    if (entry.path().filename() != "refuse_shape.hir") {
      std::ifstream file(entry.path());
      const std::string printed =
          print(*parse(std::string(std::istreambuf_iterator<char>(file), {})));
      CHECK(print(*parse(printed)) == printed);
    }
  }
}

TEST_CASE("a size that is not too deep prints and parses back") {
  const auto chain = [](int steps) {
    std::string text = "func @f(%x0: f32[N], %n: i64) {\n";
    for (int step = 0; step < steps; ++step) {
      text += "%x" + std::to_string(step + 1) + " = full(0) : u8[-size(%x" + std::to_string(step) +
              ", dim=-1) / %n]\n";
    }
    return text + "}";
  };
  const std::string printed = print(*parse(chain(127)));
  CHECK(print(*parse(printed)) == printed);
  test::check_contains(test::refusal([&] { parse(chain(128)); }), "nests more than 256 deep");
}

TEST_CASE("the results of a loop need no names") {
  test::check_contains(
      print(
          *parse("func @f() { for %i in range(0, 2, 1) carry(%a = 0, %b = 1) { yield %b, %a } }")),
      "%unused, %unused.1 = for %i");
}

TEST_CASE("new values take no number that the user has") {
  const auto function = parse("func @f(%7: i64) { %0 = neg(%7) }");
  ir::Builder builder(*function);
  const ir::Value* one = builder.immediate(ir::Size(1));
  CHECK(builder.add({ir::Opcode::neg, {one}}).result()->name == "8");
}

TEST_CASE("line ends, a byte-order mark, tabs and blank lines change nothing") {
  for (const std::string& text :
       {replaced(everything, "\n", "\r\n"), replaced(everything, "\n", " // é\r"),
        "\xEF\xBB\xBF" + std::string(everything), replaced(everything, "  ", "\t"),
        replaced(everything, "\n", "\n\n  \n")}) {
    CHECK(print(*parse(text)) == everything);
  }
}

TEST_CASE("an error shows the file, the place, the line and a caret") {
  CHECK(test::refusal([] {
          parse("func @f(%a: f32[2]) {\r\n\t%y = neg(%b)\r\n}", {.file_name = "m.hir"});
        }) ==
        "m.hir:2:11: error: %b is not defined, or is out of sight here\n\t%y = neg(%b)\n\t         "
        "^");
}

TEST_CASE("an error is UTF-8, whatever the text is") {
  test::check_contains(test::refusal([] { parse("oops // é€😀 \xE9 \xED\xA0\x80 \x1B \xE2\x82"); }),
                       "\noops // é€😀 ? ??? ? ??\n^");
  CHECK(test::refusal([] { parse(test::repeated("\x80", 100000)); }).size() < 400);
}

TEST_CASE("bad text is refused by its cause") {
  const std::string head = "func @f(%x: f32[2], %c: bool) {\n";
  const std::pair<std::string, std::string> cases[] = {
      {"", "1:1: error: expected 'func', but found the end of the text"},
      {"\xFF\xFE", "IR text is UTF-8"},
      {head + "%x = neg(%x) }", "2:1: error: %x is already defined"},
      {head + "%y = frobnicate(%x) }", "2:6: error: there is no operation 'frobnicate'"},
      {head + "neg(%x) }", "this neg has 1 result, but 0 are named"},
      {head + "%y = neg(abs(%x)) }", "operations do not nest"},
      {head + "if %c { %y = neg(%x) } %z = neg(%y) }", "%y is not defined, or is out of sight"},
      {head + "%y = if %c { yield %x } }", "expected 'else'"},
      {head + "%y = if %c { yield %x } else { yield 1 } }", "both branches must yield one dtype"},
      {head + "if %x { } }", "if needs a scalar"},
      {head + "if %c { return } }", "this block ends with yield, not return"},
      {head + "%y = for %i in range(0, 2, 1) carry(%a = %x) { %b = concat(%a, %a) yield %b } }",
       "the loop carries f32[2], but %b is f32[4]"},
      {head + "for %i in range(0, 2, 0) { } }", "step of a loop cannot be zero"},
      {"func @f() -> () { return 1 }", "return needs 0 values, as the signature says, but has 1"},
      {head + "%y = add(%x, 9223372036854775808) }", "overflows 64 bits"},
      {head + "%y = full(0.0) : f32[K] }", "K is not a size symbol"},
      {head + "%y = constant(values=[1]) : f32[2] }", "has 1 values, but its type has 2 elements"},
      {head + "%y = constant(values=[300]) : u8[1] }", "u8 cannot hold the value 300"},
      {head + "%y = constant(values=[1.5]) : i64[1] }", "i64 cannot hold the value 1.5"},
      {head + "%y = constant(values=[[1, 2, 3], [4]]) : f32[2, 2] }",
       "2:34: error: this has the shape [1], but the one before it has [3]"},
      {head + "%y = constant(values=[[1, 2]]) : f32[2, 1] }",
       "nest as [1, 2], but the type's shape is [2, 1]"},
      {head + "%y = sum(%x, keepdim=True) }", "a bool is written true or false"},
      {head + "%y = permute(%x, dims=[" + test::repeated("0, ", 100000) + "]) }",
       "'dims' of permute implies rank 100000, but the limit is 12"},
      {head + "%y = constant(file=\"none\", name=\"w\") }", "2:6: error: "},
      {head + "assert(%c, message=\"open) }", "does not end on its line"},
      {"func @f(%x: f32[A*B]) { }", "no argument gives"},
      {"func @f(%x: f32) { }", "a tensor of rank 0 is f32[]"},
      {"func @f() { } func @g() { }", "name one of these as the entry: @f @g"},
      {"func @f(%x: f32[" + test::repeated("1, ", 13) + "]) { }", "over the limit of 12"},
      {"func @f(%x: f32[" + test::repeated("(", 100000), "brackets nest more than 512 deep"},
      {head + test::repeated("if %c {", 100000), "blocks nest more than 64 deep"},
  };
  for (const auto& each : cases) {
    test::check_contains(test::refusal<ProgramError>([&] { parse(each.first); }), each.second);
  }
}

TEST_CASE("the entry is the named function, or else main") {
  const char* text = "func @other() { } func @main() { }";
  CHECK(parse(text)->name() == "main");
  CHECK(parse(text, {.entry = "other"})->name() == "other");
}

TEST_CASE("damaged text is a program or an error, never a crash") {
  std::mt19937 random(7);
  const std::string whole = everything;
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = whole;
    text.replace(random() % text.size(), random() % 6,
                 whole.substr(random() % whole.size(), random() % 6));
    refused += test::refusal<ProgramError>([&] { print(*parse(text)); }) != "no error" ? 1 : 0;
  }
  CHECK(refused > 1500);
}

}  // namespace
}  // namespace hostjit::text
