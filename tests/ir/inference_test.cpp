#include <fstream>
#include <iterator>

#include "checks.hpp"
#include "text/parser.hpp"

namespace hostjit::ir {
namespace {

std::unique_ptr<Function> with_operation(const std::string& operation) {
  return text::parse(
      "func @f(%x: f32[B, 6], %v: f32[N], %h: f16[6], %k: i32[B, 1], %z: f64[], %m: bool[6], %n: "
      "i64) {\n%r = " +
      operation + "\n}");
}

TEST_CASE("results have the types that PyTorch gives") {
  const std::pair<const char*, const char*> cases[] = {
      {"add(%k, %h)", "f16[B, 6]"},
      {"add(%h, %z)", "f16[6]"},
      {"add(%k, %z)", "f64[B, 1]"},
      {"mul(%k, 0.5)", "f32[B, 1]"},
      {"add(%m, 3)", "i64[6]"},
      {"div(%k, 2)", "f32[B, 1]"},
      {"div(%n, 2)", "f64"},
      {"where(%m, 1.0, 0)", "f32[6]"},
      {"lt(%x, %n)", "bool[B, 6]"},
      {"sum(%m)", "i64[]"},
      {"mean(%x, dims=[-1], keepdim=true)", "f32[B, 1]"},
      {"softmax(%z, dim=0)", "f64[]"},
      {"matmul(%x, %v)", "f32[B]"},
      {"reshape(%x, shape=[-1, 2])", "f32[3*B, 2]"},
      {"slice(%v, start=1)", "f32[max(0, N - 1)]"},
      {"slice(%x, dim=1, start=-50, stop=50, step=4)", "f32[B, 2]"},
      {"shard(%x, dim=1, index=%n, count=3)", "f32[B, 2]"},
      {"concat(%v, %h, %v)", "f32[2*N + 6]"},
      {"index_select(%v, %k)", "f32[B, 1]"},
      {"full(1) : u8[2*B + %n]", "u8[%n + 2*B]"},
  };
  for (const auto& [operation, type] : cases) {
    const auto function = with_operation(operation);
    CHECK(function->to_string(function->operations().front().result()->type) == type);
  }
}

TEST_CASE("what is provably wrong is refused at its place, with the shapes") {
  const std::pair<const char*, const char*> cases[] = {
      {"matmul(%h, %x)", "equal dtypes, but %h is f16[6] and %x is f32[B, 6]"},
      {"add(%x, 1) : f32[B, 7]", "add gives f32[B, 6], but is declared as f32[B, 7]"},
      {"concat(%x, %k, dim=0)", "%x is f32[B, 6] and %k is i32[B, 1]"},
      {"reshape(%h, shape=[4, -1])", "as many elements as before"},
      {"select(%h, dim=0, index=6)", "index 6 is out of range in dimension 0: %h is f16[6]"},
      {"sum(%x, dims=[1, -1])", "names a dimension twice"},
      {"sum(%x, dims=[2])", "names dimension 2, but %x is f32[B, 6]"},
      {"sum(%x, dim=0)", "sum has no attribute 'dim'"},
      {"softmax(%x)", "softmax needs 'dim='"},
      {"permute(%x, dims=[0, 0])", "each dimension of the shape [B, 6] once"},
      {"slice(%v, step=0)", "a positive step"},
      {"neg(%m)", "neg needs numbers"},
      {"neg(%x, %x)", "needs 1 operand, but has 2"},
      {"item(%h)", "exactly one element"},
      {"full(0.0) : f32[-1]", "a size cannot be negative, but -1 is"},
      {"full(0.0) : f32[4611686018427387904]", "overflows 64 bits"},
      {"expand(%z, shape=[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])", "rank 13, but the limit is 12"},
  };
  for (const auto& each : cases) {
    const std::string message = test::refusal<ProgramError>([&] { with_operation(each.first); });
    test::check_contains(message, "<text>:2:6: error: ");
    test::check_contains(message, each.second);
  }
}

TEST_CASE("only a size written as 1 broadcasts; the rest is left to check at entry") {
  CHECK(with_operation("add(%x, %k)")->operations().front().requirements.empty());
  const auto function = with_operation("add(%x, %v)");
  const Requirement& last = *entry_requirements(*function).back();
  CHECK(last.explain(6, 1) ==
        "add needs shapes that broadcast, but %x is f32[B, 6] and %v is f32[N] (6 is not 1)");
}

TEST_CASE("slices of slices do not blow up") {
  std::string program = "func @f(%v0: f32[N], %a: i64, %b: i64) {\n";
  for (int step = 0; step < 300; ++step) {
    program += "%v" + std::to_string(step + 1) + " = slice(%v" + std::to_string(step) +
               ", start=%a, stop=%b)\n";
  }
  const auto function = text::parse(program + "}");
  CHECK(function->operations()[299].result()->type.shape[0].length() == 1);
}

TEST_CASE("each opcode finds its row of the table, and the reference names every operation") {
  std::ifstream file("docs/ir.md");
  const std::string reference(std::istreambuf_iterator<char>(file), {});
  for (const OperationInfo& each : all_operations()) {
    CHECK(&info(each.opcode) == &each);
    const std::string name(each.name);
    INFO(name);
    CHECK(test::occurrences(reference, "`" + name) +
              test::occurrences(reference, " " + name + " ") +
              test::occurrences(reference, " " + name + "(") >
          0);
  }
}

}  // namespace
}  // namespace hostjit::ir
