#include "api/data.hpp"

namespace hostjit::test {
namespace {

struct CountingAllocator : Allocator {
  int requests = 0;
  std::size_t held = 0;

  void* allocate(const Request& request) noexcept override {
    ++requests;
    held += request.bytes;
    return std::aligned_alloc(request.alignment, request.bytes);
  }
  void release(void* memory, const Request& request) noexcept override {
    held -= request.bytes;
    std::free(memory);
  }
};

constexpr const char* two_products =
    "func @f(%x: f32[N, 16], %w: f32[16, 16]) -> (f32[N, 16]) { %h = matmul(%x, %w) %y = "
    "matmul(%h, %w) return %y }";

Tensor ones(std::int64_t rows) {
  return floats({rows, 16}, Floats(static_cast<std::size_t>(rows * 16), 1));
}

TEST_CASE(
    "a warm call of conjugate gradients allocates nothing, whatever the number of iterations") {
  constexpr std::int64_t size = 200;
  const Tensor a = Tensor::empty(DType::f64, Sizes{size, size});
  const Tensor b = Tensor::empty(DType::f64, Sizes{size});
  for (std::int64_t each = 0; each < size * size; ++each) {
    const std::int64_t distance = std::abs(each / size - each % size);
    static_cast<double*>(a.data())[each] = distance == 0 ? 2 : distance == 1 ? -1 : 0;
    static_cast<double*>(b.data())[each % size] = 1;
  }
  const auto allocator = std::make_shared<CountingAllocator>();
  const Executable solve = compile(load("tests/cases/cg.hir"), {.allocator = allocator});
  solve({a, b, 1L});
  const std::int64_t peak = solve.stats().peak_bytes;
  for (const std::int64_t limit : {0, 1, 2, 3, 90}) {
    const int requests = allocator->requests;
    CHECK(std::get<std::int64_t>(solve({a, b, limit})[1]) == limit);
    CHECK(allocator->requests == requests + 1);
    CHECK(solve.stats().allocations == 0);
    CHECK(solve.stats().live_bytes == 0);
    CHECK(solve.stats().peak_bytes == peak);
  }
}

TEST_CASE("a tensor that grows in a loop comes from the pool, which the next call finds filled") {
  const Executable f = compile(load("tests/cases/loop_growing.hir"));
  for (int round = 0; round < 2; ++round) {
    CHECK(values(f({floats({1}, {0}), 500L})[0]).size() == 501);
  }
  CHECK(f.stats().allocations == 0);
}

TEST_CASE("peak bytes do not grow along a chain of branches or of loops") {
  // What comes before and after the name of a link's input.
  using Link = std::pair<const char*, const char*>;
  for (const Link& link :
       {Link{"if %c { %t = mul(%x, -1) yield %t } else { yield ", " }"},
        Link{"for %i in range(0, %n, 1) carry(%b = ", ") { %t = neg(%b) yield %t }"}}) {
    const auto peak = [&](int links) {
      std::string text = "func @f(%x: f32[N, 16], %c: bool, %n: i64) { %a0 = neg(%x)\n";
      for (int each = 0; each < links; ++each) {
        text += "%a" + std::to_string(each + 1) + " = " + link.first + "%a" + std::to_string(each) +
                link.second + "\n";
      }
      const Executable f =
          compile(parse(text + "%y = neg(%a" + std::to_string(links) + ") return %y }"));
      for (int round = 0; round < 2; ++round) {
        CHECK(values(f({ones(100), true, 3L})[0]).back() == 1);
      }
      CHECK(f.stats().allocations == 0);
      return f.stats().peak_bytes;
    };
    CHECK(peak(12) == peak(4));
  }
}

TEST_CASE("peak bytes are this call's need, and trim gives the kept arena back") {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Executable f = compile(parse(two_products), {.allocator = allocator});
  trim();
  f({ones(1000), ones(16)});
  CHECK(f.stats().allocations == 1);
  f({ones(10), ones(16)});
  CHECK(f.stats().allocations == 0);
  CHECK(f.stats().peak_bytes == 10 * 16 * 4);
  CHECK(allocator->held == 1000 * 16 * 4);
  CHECK(trim() == 1000 * 16 * 4);
  CHECK(allocator->held == 0);
}

TEST_CASE("the memory limit refuses a call before it allocates") {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Executable f =
      compile(parse(two_products), {.memory_limit = 2 * 100 * 64, .allocator = allocator});
  check_contains(refusal<RunError>([&] { f({ones(101), ones(16)}); }),
                 "needs at least 12928 bytes, but memory_limit is 12800");
  CHECK(allocator->requests == 0);
  CHECK(values(f({ones(100), ones(16)})[0]).front() == 256);
}

TEST_CASE("a size in a branch that is not taken is neither checked nor paid for") {
  const Executable f = compile(parse(
      "func @f(%c: bool, %n: i64) { if %c { %t = alloc() : f32[%n, %n] full(0.0, out=%t) } }"));
  for (const std::int64_t size : {-1L, 1L << 25, 1L << 40}) {
    f({false, size});
    CHECK(f.stats().peak_bytes == 0);
    CHECK_THROWS_AS(f({true, size}), RunError);
  }
  const Executable fixed =
      compile(parse("func @f(%c: bool) { if %c { %t = alloc() : u8[4000000] full(0, out=%t) } }"));
  for (const bool taken : {false, true}) {
    fixed({taken});
    CHECK(fixed.stats().peak_bytes == (taken ? 4000000 : 0));
  }
}

TEST_CASE("an explanation agrees with a call") {
  const Program program = parse(two_products);
  const Explanation explanation = explain(program, {{"N", 10}});
  CHECK(explanation.arena_bytes == 640);
  CHECK(explanation.lower_bound_bytes == 640);
  REQUIRE(explanation.steps.size() == 2);
  CHECK(explanation.steps[1].operations ==
        std::vector<std::string>{R"(matmul(%h, %w, method="by_size", out=%y))"});
  REQUIRE(explanation.buffers.size() == 2);
  CHECK(explanation.buffers[0].end_step == 2);
  CHECK(explanation.buffers[1].place == Explanation::Place::result);
}

}  // namespace
}  // namespace hostjit::test
