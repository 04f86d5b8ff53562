#include "embedding/ledger.hpp"

namespace hostjit::test {
namespace {

using Buffers = std::vector<std::optional<Tensor>>;

std::vector<Datum> into(const Executable& f, const std::vector<Datum>& arguments,
                        const Buffers& buffers) {
  return f.call(arguments, {.results = buffers});
}

TEST_CASE("a fresh result is made in the caller's buffer, with no allocation") {
  const auto ledger = std::make_shared<Ledger>();
  const Executable f = compile(parse("func @f(%x: f32[N, 2]) { %y = neg(%x) %z = add(%x, 1.0) %r = "
                                     "reshape(%z, shape=[2*N]) return %y, 7, %r }"),
                               {.allocator = ledger});
  const Tensor y = floats({1, 2}, {0, 0});
  const Tensor z = floats({2}, {0, 0});
  const std::vector<Datum> results = into(f, {floats({1, 2}, {1, 2})}, {y, std::nullopt, z});
  CHECK(ledger->requests == 0);
  CHECK(values(y) == Floats{-1, -2});
  CHECK(values(z) == Floats{2, 3});
  CHECK(std::get<Tensor>(results[2]).owner() == z.owner());
  CHECK(f.stats().live_bytes == 0);
}

TEST_CASE("any result reaches any buffer, even one that is an argument") {
  const std::tuple<const char*, Floats, Floats> cases[] = {
      {"return %y, %x", {5, 6, 7, 8}, {1, 2, 3, 4}},
      {"%p = matmul(%x, %x) return %p, %p", {7, 10, 15, 22}, {7, 10, 15, 22}},
      {"%n = neg(%y) %p = permute(%n, dims=[1, 0]) %c = constant(values=[1, 1, 2, 2]) : f32[2, 2] "
       "return %p, %c",
       {-5, -7, -6, -8},
       {1, 1, 2, 2}},
      {"%n = neg(%x) %r = for %i in range(0, 2, 1) carry(%a = %n) { %b = add(%a, %y) yield %b } "
       "return %r, %n",
       {9, 10, 11, 12},
       {-1, -2, -3, -4}},
  };
  for (const auto& [body, first, second] : cases) {
    const Program program =
        parse(std::string("func @f(%x: f32[2, 2], %y: f32[2, 2]) {") + body + "}");
    for (const Options& options : all_ways()) {
      const Executable f = compile(program, options);
      const Tensor x = floats({2, 2}, {1, 2, 3, 4});
      const Tensor y = floats({2, 2}, {5, 6, 7, 8});
      const Tensor plain = floats({2, 2}, Floats(4));
      const Tensor gapped = strided(floats({8}, Floats(8)), 0, {2, 2}, {2, 4});
      for (const Buffers& buffers :
           {Buffers{plain, gapped}, Buffers{gapped, plain}, Buffers{x, y}}) {
        into(f, {x, y}, buffers);
        CHECK(values(*buffers[0]) == first);
        CHECK(values(*buffers[1]) == second);
      }
    }
  }
}

TEST_CASE("a buffer that does not fit is refused") {
  const Program program = parse(
      "func @f(%x: f32[2*N], %n: i64) { %y = neg(%x) %k = mul(%n, 1) %z = full(1.0) : f32[%k] "
      "return %y, %z, %n }");
  const Tensor two = floats({2}, {8, 9});
  const std::pair<Buffers, const char*> cases[] = {
      {{two}, "has 3 results, but the list of buffers has 1"},
      {{floats({1}, {0}), {}, {}}, "result 0 is f32[1], but the result has size 2 in dimension 0"},
      {{Tensor::empty(DType::i32, Sizes{2}), {}, {}}, "is i32[2], but the result is f32[2*N]"},
      {{{}, {}, two}, "result 2 is f32[2], but the result is i64"},
      {{strided(two, 0, {2}, {0}), {}, {}}, "overlaps itself"},
      {{two, two, {}}, "result 1 overlaps that of another result"},
      {{Tensor(DType::f32, nullptr, Sizes{2}), {}, {}}, "has no data"},
      {{Tensor(DType::f32, two.data(), Sizes{2}, {}, {}, {Device::Kind::cuda}), {}, {}},
       "is on cuda:0, but the function was compiled for cpu"},
  };
  for (const Options& options : all_ways()) {
    const Executable f = compile(program, options);
    const std::vector<Datum> arguments{floats({2}, {1, 2}), 3L};
    for (const auto& each : cases) {
      check_contains(refusal<ArgumentError>([&] { into(f, arguments, each.first); }), each.second);
    }
    check_contains(refusal<RunError>([&] { into(f, arguments, {{}, two, {}}); }),
                   "result 1 is f32[2], but the result is f32[3]");
    CHECK(values(two) == Floats{8, 9});
  }
}

}  // namespace
}  // namespace hostjit::test
