#include "checks.hpp"
#include "passes/pipeline.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

namespace hostjit {
namespace {

std::string split(std::string_view program) {
  const std::vector<std::string> names{"split-streams", "insert-allocs", "insert-deallocs"};
  return text::print(*passes::run(*text::parse(program), names, {}, {.split = 4}));
}

auto loops_in(const std::string& text) { return test::occurrences(text, "stream_for"); }

TEST_CASE("operations that split alike share a loop, which frees their shard") {
  const std::string text = split(R"(func @f(%x: f32[B, 8], %u: f32[8, 16], %v: f32[16, 4]) {
    %h = matmul(%x, %u)
    %a = softmax(%h, dim=1)
    %y = matmul(%a, %v)
    return %y
  })");
  CHECK(loops_in(text) == 1);
  CHECK(text.find("\n    dealloc(%h)") != std::string::npos);
  CHECK(text::print(*text::parse(text)) == text);
}

TEST_CASE("a consumer that needs all of a temporary gets a second loop, after which it is freed") {
  const std::string text = split(R"(func @f(%x: f32[B, 8], %u: f32[8, 16], %v: f32[6, B]) {
    %h = matmul(%x, %u)
    %y = matmul(%v, %h)
    return %y
  })");
  CHECK(loops_in(text) == 2);
  const std::size_t freed = text.find("\n  dealloc(%h)");
  CHECK((freed != std::string::npos && freed > text.rfind("stream_for")));
}

TEST_CASE("an operation along the split dimension stays outside the loop") {
  const std::string text = split(R"(func @f(%x: f32[1, S, 8], %u: f32[8, 16]) {
    %h = matmul(%x, %u)
    %y = softmax(%h, dim=1)
    return %y
  })");
  CHECK(text.find("shard(%x, dim=1") != std::string::npos);
  CHECK(text.find("\n  softmax(%h") != std::string::npos);
}

}  // namespace
}  // namespace hostjit
