#include <atomic>
#include <fstream>
#include <thread>

#include "api/data.hpp"

namespace hostjit::test {
namespace {

TEST_CASE("a wrong argument is refused by name before anything is written") {
  const Program program = parse(
      "func @f(inout %t: f32[N], %a: f32[N, 2], %b: f32[2*M + 1], %n: i64) { full(9.0, out=%t) %v "
      "= slice(%t, stop=%n) %s = add(%v, %b) store(%t, 1.0, %n) copy(%s, out=%v) }");
  const Tensor t = floats({2}, {1, 2});
  const Tensor a = floats({2, 2}, {0, 0, 0, 0});
  const Tensor b = floats({1}, {0});
  const std::pair<std::vector<Datum>, const char*> cases[] = {
      {{t, a}, "@f(%t, %a, %b, %n) takes 4 arguments, but was given 2"},
      {{t, t, b, 1L}, "argument %a must be f32[N, 2], but is f32[2]"},
      {{t, Tensor::empty(DType::f64, Sizes{2, 2}), b, 1L},
       "argument %a must be f32[N, 2], but is f64[2, 2]"},
      {{t, a, b, 1.0}, "argument %n must be i64, but is a scalar f64"},
      {{t, floats({1, 2}, {0, 0}), b, 1L},
       "dimension 0 is 1, not 2; N is taken from dimension 0 of %t"},
      {{t, floats({2, 1}, {0, 0}), b, 1L},
       "argument %a must be f32[N, 2], but its size in dimension 1 is 1, not 2"},
      {{t, a, t, 1L}, "argument %b must be f32[2*M + 1]"},
      {{t, a, floats({0}, {}), 1L}, "argument %b must be f32[2*M + 1]"},
      {{strided(t, 0, {2}, {0}), a, b, 1L}, "argument %t is inout, but overlaps itself"},
      {{t, a, b, 2L}, "index %n is out of range"},
  };
  for (const Engine engine : both_engines) {
    const Executable f = compile(program, {.engine = engine});
    for (const auto& each : cases) {
      check_contains(refusal<ArgumentError>([&] { f(each.first); }), each.second);
      CHECK(values(t) == Floats{1, 2});
    }
  }
}

TEST_CASE("arguments of any strides work, and a view of one aliases it") {
  const Tensor base = floats({6}, {1, 2, 3, 4, 5, 6});
  for (const Engine engine : both_engines) {
    const Executable f = compile(parse("func @f(%x: f32[A, B]) -> (f32[A], f32[?]) { %s = sum(%x, "
                                       "dims=[1]) %r = reshape(%x, shape=[-1]) return %s, %r }"),
                                 {.engine = engine});
    const auto check = [&](const Tensor& x, const Floats& sums, const Floats& flat, bool aliases) {
      const std::vector<Datum> results = f({x});
      CHECK(values(results[0]) == sums);
      CHECK(values(results[1]) == flat);
      CHECK((std::get<Tensor>(results[1]).data() == x.data()) == aliases);
      CHECK((std::get<Tensor>(results[1]).owner() == base.owner()) == aliases);
    };
    check(strided(base, 0, {2, 3}, {3, 1}), {6, 15}, {1, 2, 3, 4, 5, 6}, true);
    check(strided(base, 0, {3, 2}, {1, 3}), {5, 7, 9}, {1, 4, 2, 5, 3, 6}, false);
    check(strided(base, 5, {2, 3}, {-3, -1}), {15, 6}, {6, 5, 4, 3, 2, 1}, true);
    check(strided(base, 0, {2, 2}, {0, 2}), {4, 4}, {1, 3, 1, 3}, false);
  }
}

TEST_CASE("an inout argument that overlaps another gives the result as written") {
  for (const Engine engine : both_engines) {
    const Executable f =
        compile(parse("func @f(inout %a: f32[3], %b: f32[3]) -> (f32[3]) { %old = neg(%b) add(%a, "
                      "%b, out=%a) %y = add(%old, %b) return %y }"),
                {.engine = engine});
    const Tensor z = floats({4}, {1, 2, 3, 4});
    CHECK(values(f({strided(z, 1, {3}, {1}), strided(z, 0, {3}, {1})})[0]) == Floats{0, 1, 2});
    CHECK(values(z) == Floats{1, 3, 5, 7});
    CHECK(values(f({strided(z, 0, {3}, {1}), strided(z, 1, {3}, {1})})[0]) == Floats{5, 7, 0});
    CHECK(values(z) == Floats{4, 8, 12, 7});
  }
}

TEST_CASE(
    "results outlive their executable, and neither a later call nor the caller can change "
    "another") {
  const char* text =
      "func @f(%x: f32[2], %n: i64) -> (f32[2], f32[1], f32[2]) { %k = constant(values=[5, 6]) : "
      "f32[2]"
      "%y = for %i in range(0, %n, 1) carry(%a = %x) { %b = add(%a, %k) yield %b } %v = slice(%y, "
      "start=1) return %y, %v, %k }";
  std::vector<Datum> first;
  {
    const Executable f = compile(parse(text));
    first = f({floats({2}, {0, 0}), 3L});
    *static_cast<float*>(std::get<Tensor>(first[2]).data()) = 100;
    CHECK(values(f({floats({2}, {1, 1}), 3L})[0]) == Floats{16, 19});
  }
  trim();
  CHECK(values(first[0]) == Floats{15, 18});
  CHECK(std::get<Tensor>(first[1]).data() ==
        static_cast<float*>(std::get<Tensor>(first[0]).data()) + 1);
}

TEST_CASE("a loop's index may come close to the limits of i64") {
  for (const Engine engine : both_engines) {
    const Executable f =
        compile(parse("func @f(%a: i64, %b: i64, %s: i64) -> (i64) { %r = for %i in range(%a, %b, "
                      "%s) carry(%k = 0) { %m = add(%k, 1) yield %m } return %r }"),
                {.engine = engine});
    const auto trips = [&](std::int64_t start, std::int64_t stop, std::int64_t step) {
      return std::get<std::int64_t>(f({start, stop, step})[0]);
    };
    CHECK(trips(INT64_MAX - 5, INT64_MAX, 4) == 2);
    CHECK(trips(INT64_MIN, INT64_MAX, INT64_MAX) == 3);
    CHECK(trips(INT64_MAX, INT64_MIN, INT64_MIN) == 2);
    CHECK(trips(0, 5, -1) == 0);
    check_contains(refusal<RunError>([&] { trips(0, 5, 0); }), "step");
  }
}

TEST_CASE("a result whose size overflows is reported where it is made") {
  const Program program =
      parse("func @f(%n: i64) -> (f32[?]) {\n %y = full(0.0) : f32[%n]\n return %y }");
  for (const Engine engine : both_engines) {
    check_contains(refusal([&] { compile(program, {.engine = engine})({INT64_MAX}); }),
                   "<text>:2:");
  }
}

TEST_CASE("a message of the user's stays text") {
  for (const Engine engine : both_engines) {
    const Executable f = compile(parse(R"(func @f(%c: bool) { assert(%c, message="{0} {} %s") })"),
                                 {.engine = engine});
    check_contains(refusal<RunError>([&] { f({false}); }), "error: {0} {} %s");
  }
}

TEST_CASE("threads compile and call at once, each with statistics of its own") {
  const Program program = parse(
      "func @f(%x: f32[N, 16], %w: f32[16, 16]) -> (f32[]) { %h = matmul(%x, %w) %y = sum(%h) "
      "return %y }");
  const Executable shared = compile(program);
  const Tensor ones = floats({256 * 16L}, Floats(256 * 16L, 1));
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  for (std::int64_t rows = 1; rows <= 8; ++rows) {
    threads.emplace_back([&, rows] {
      for (int round = 0; round < 100; ++round) {
        const Executable f = round % 25 == 0 ? compile(program) : shared;
        const Datum sum = f({strided(ones, 0, {rows, 16}, {16 * (1 + round % 2L), 1}),
                             strided(ones, 0, {16, 16}, {})})[0];
        wrong +=
            values(sum)[0] != static_cast<float>(256 * rows) || f.stats().peak_bytes != 64 * rows
                ? 1
                : 0;
      }
    });
  }
  threads.clear();
  CHECK(wrong == 0);
}

TEST_CASE("destroying an executable unmaps its code") {
  const auto code_bytes = [] {
    std::ifstream maps("/proc/self/maps");
    std::uint64_t bytes = 0;
    for (std::string line; std::getline(maps, line);) {
      if (occurrences(line, " r-xp 00000000 00:00 0") > 0) {
        bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) -
                 std::stoull(line, nullptr, 16);
      }
    }
    return bytes;
  };
  const Program program = parse("func @f(%x: f32[N]) -> (f32[N]) { %y = neg(%x) return %y }");
  const std::uint64_t before = code_bytes();
  std::optional<Executable> f = compile(program);
  CHECK(code_bytes() > before);
  f.reset();
  CHECK(code_bytes() == before);
}

TEST_CASE("bad options are refused by name") {
  const Program program = parse("func @f() { }");
  check_contains(refusal<ProgramError>([&] { compile(program, {.device = "CUDA:99"}); }),
                 "device 'cuda:99' is not available");
  check_contains(refusal<ProgramError>([&] { compile(program, {.device = "tpu"}); }),
                 "no device 'tpu'");
  check_contains(refusal<ProgramError>([&] { compile(program, {.threads = -1}); }), "threads");
  check_contains(refusal<ProgramError>([&] { compile(Program()); }), "the program is empty");
}

}  // namespace
}  // namespace hostjit::test
