// Every GPU schedule against the interpreter. The sizes lie on both sides of where plans change.
#include <doctest/doctest.h>

#include <array>
#include <cstdlib>
#include <hostjit/hostjit.hpp>
#include <random>

#include "cuda/kernel_trial.hpp"

namespace hostjit::test {
namespace {

std::vector<Sizes> matrices(std::initializer_list<std::pair<std::int64_t, std::int64_t>> shapes) {
  std::vector<Sizes> sizes;
  for (const auto& [rows, columns] : shapes) {
    sizes.push_back({{'M', rows}, {'N', columns}});
  }
  return sizes;
}

std::string matrix_of(const std::string& dtype) { return "%x: " + dtype + "[M, N]"; }

TEST_CASE("element-wise kernels") {
  const auto sizes = matrices({{0, 4}, {3, 0}, {1, 1}, {5, 7}, {9, 64}});
  check_symbolic(
      {"%x: f32[M, N], %r: f32[M, 1], %c: f32[N]",
       "%a = mul(%x, %r); %b = add(%a, %c); %y = gelu(%b); %z = gt(%b, 0.5); return %y, %z", sizes,
       true});
  check_symbolic({"%x: f16[M, N], %z: bf16[M, N]", "%y = maximum(%x, %z); return %y", sizes, true});
  check_symbolic({matrix_of("u8"),
                  "%p = arange(N); %a = add(%x, %p); %y = cast(%a, dtype=i8); return %y", sizes});
  // Neither the start nor the step of the first operand suits a vector.
  check_static(
      {"%x: f32[M, N]",
       "%a = slice(%x, dim=1, start=1, stop=9); %b = slice(%x, dim=1, step=2); "
       "%c = slice(%x, dim=1, start=4, stop=12); %d = add(%a, %b); %y = sub(%d, %c); return %y",
       matrices({{5, 16}})});
  // Enough for threads to use their later slots.
  check_symbolic({"%x: i8[N]", "%y = neg(%x); return %y", {{{'N', 262144 + 777}}}});
}

TEST_CASE("reductions over one element") {
  for (const std::string reduction :
       {"sum(%x, dims=[1])", "mean(%x, dims=[1])", "prod(%x, dims=[1])", "amax(%x, dims=[1])",
        "argmax(%x, dim=1)", "softmax(%x, dim=1)", "layer_norm(%x)", "cumsum(%x, dim=1)"}) {
    check_symbolic({"%x: f32[M, 1]", "%y = " + reduction + "; return %y", {{{'M', 40}}}, true});
  }
}

TEST_CASE("gathers and scatters") {
  const auto sizes = matrices({{0, 8}, {7, 3}, {40, 8}});
  check_symbolic({"%t: f32[5, N], %i: i64[M]", "%y = index_select(%t, %i); return %y", sizes});
  check_symbolic({"%t: f16[5, 5], %i: i64[M, N]",
                  "%j = sub(%i, 5); %y = index(%t, %i, %j); return %y", sizes});
  check_symbolic({"%t: f32[M, N], %v: f32[M, N]",
                  "%a = arange(M); %i = sub(-1, %a); %y = index_put(%t, %v, %i); return %y",
                  sizes});
  for (const std::string dtype : {"f32", "f64", "f16", "bf16", "i8", "u8", "i32", "i64", "bool"}) {
    // Small integers add up alike in any order.
    check_symbolic({"%t: i64[5, N], %v: i64[M, N], %i: i64[M]",
                    "%a = cast(%t, dtype=" + dtype + "); %b = cast(%v, dtype=" + dtype +
                        "); %y = index_put(%a, %b, %i, accumulate=true); return %y",
                    matrices({{20, 4}})});
  }
}

TEST_CASE("a bad index or a zero divisor fails the call, and the next one works") {
  Options options;
  options.device = "cuda";
  options.cuda.checked = true;
  for (const std::string operation :
       {"%y = index_select(%x, %i)", "%y = index_put(%x, %i, %i)", "%y = floordiv(%x, %i)",
        "%g = index(%x, %i)\n%y = sum(%g)", "%y = lane0 { %g = index(%x, %i)\nyield %g }"}) {
    CAPTURE(operation);
    const Executable executable = compile(
        parse("func @f(%x: i64[4], %i: i64[4]) {\n" + operation + "\nreturn %y\n}"), options);
    std::array<std::int64_t, 4> good{3, 1, 2, 1};
    std::array<std::int64_t, 4> bad{1, 0, std::int64_t{1} << 40, 2};
    const std::array<std::int64_t, 1> shape{4};
    const Tensor values(DType::i64, good.data(), shape);
    CHECK_THROWS_AS(executable({values, Tensor(DType::i64, bad.data(), shape)}), RunError);
    CHECK_NOTHROW(executable({values, values}));
  }
}

TEST_CASE("transpositions") {
  const KernelTrial mixed{"%x: f64[2, M, N], %z: bool[2, M, N], %w: f16[N, M]",
                          "%a = permute(%x, dims=[0, 2, 1]); %b = permute(%z, dims=[0, 2, 1]); "
                          "%y = where(%b, %a, %w); return %y",
                          matrices({{3, 40}, {33, 70}, {32, 64}})};
  check_symbolic(mixed);
  check_static(mixed);
}

TEST_CASE("rows that stay in registers") {
  const auto sizes = matrices({{0, 8},
                               {3, 0},
                               {70, 1},
                               {37, 13},
                               {19, 16},
                               {5, 384},
                               {3, 516},
                               {3, 1027},
                               {2, 2052},
                               {1, 8192}});
  check_symbolic({matrix_of("f32"), "%y = softmax(%x, dim=1); return %y", sizes, true});
  const KernelTrial normalised{"%x: f32[M, N], %r: f32[M, N], %w: f32[N]",
                               "%a = add(%x, %r); %y = layer_norm(%a, %w, %w); return %y, %a",
                               matrices({{5, 384}, {9, 10}, {3, 1500}, {2, 4096}})};
  check_symbolic(normalised);
  check_static(normalised);
  check_static({matrix_of("bf16"), "%y = softmax(%x, dim=1); return %y", matrices({{3, 2056}})});
}

TEST_CASE("reductions along rows and down columns") {
  const auto sizes = matrices({{1, 1}, {7, 5}, {3, 1100}, {300, 12}, {20, 131}});
  for (const std::string dim : {"0", "1"}) {
    check_symbolic({matrix_of("f32"), "%y = argmax(%x, dim=" + dim + "); return %y", sizes, true});
    check_symbolic({matrix_of("f16"), "%y = amin(%x, dims=[" + dim + "]); return %y", sizes, true});
    check_symbolic({matrix_of("bool"), "%y = amin(%x, dims=[" + dim + "]); return %y", sizes});
    check_symbolic({matrix_of("f32"),
                    "%s = sum(%x, dims=[" + dim + "]); %p = prod(%x, dims=[" + dim +
                        "]); %y = add(%s, %p); return %y",
                    matrices({{0, 4}, {4, 0}, {7, 5}, {40, 24}})});
  }
  check_symbolic({matrix_of("f64"), "%y = softmax(%x, dim=0); return %y", sizes, true});
  check_symbolic({"%x: i32[M, 3, N]", "%y = sum(%x, dims=[0, 2]); return %y", sizes});
}

TEST_CASE("reductions over a dimension of size one") {
  for (const std::string operation :
       {"sum(%x, dims=[1])", "argmax(%x, dim=1)", "softmax(%x, dim=1)"}) {
    check_symbolic(
        {"%x: f32[M, 1, N]", "%y = " + operation + "; return %y", matrices({{5, 4}}), true});
  }
  check_symbolic({"%x: f32[3, 1]", "%y = lane0 { %a = layer_norm(%x); yield %a }; return %y"});
}

TEST_CASE("long rows that blocks share") {
  check_symbolic(
      {matrix_of("f32"), "%y = sum(%x, dims=[1]); return %y", matrices({{1, 70000}, {2, 17001}})});
  check_symbolic(
      {matrix_of("f32"), "%y = argmax(%x, dim=0); return %y", matrices({{2100, 36}, {17001, 1}})});
  check_symbolic({matrix_of("f32"),
                  "%m = amax(%x, dims=[1], keepdim=true); %a = sub(%x, %m); %y = layer_norm(%a); "
                  "return %y, %m",
                  matrices({{2, 33001}, {2, 9000}})});
}

TEST_CASE("a reduction over extents that are very long expressions") {
  check_symbolic({"%x: f32[A, B, C, D, E, F, G]",
                  "%a = sum(%x); "
                  "%b = expand(%a, shape=[A + 1, B + 1, C + 1, D + 1, E + 1, F + 1, G + 1]); "
                  "%y = sum(%b); return %y",
                  {{{'A', 2}, {'B', 1}, {'C', 1}, {'D', 3}, {'E', 1}, {'F', 1}, {'G', 2}}}});
}

TEST_CASE("running sums") {
  const auto sizes = matrices({{2, 0}, {9, 1}, {9, 13}, {3, 200}, {2, 1030}, {1, 17001}});
  check_symbolic({matrix_of("f32"), "%y = cumsum(%x, dim=1); return %y", sizes});
  check_symbolic(
      {matrix_of("f32"), "%y = cumsum(%x, dim=1); return %y", matrices({{9, 600}}), true});
  check_static(
      {matrix_of("i32"), "%y = cumsum(%x, dim=1); return %y", matrices({{5, 24}, {3, 1200}})});
  check_symbolic(
      {matrix_of("f16"), "%y = cumsum(%x, dim=0); return %y", matrices({{7, 5}, {300, 8}})});
}

TEST_CASE("a result may take the memory of an operand") {
  const auto sizes = matrices({{6, 40}, {2, 2100}});
  check_symbolic({matrix_of("f32"),
                  "%t = copy(%x); softmax(%t, dim=1, out=%t); cumsum(%t, dim=0, out=%t); return %t",
                  sizes});
  check_symbolic(
      {"%x: f32[M, N], %r: f32[M, 1]",
       "%t = copy(%r); %a = mul(%x, %t); amax(%a, dims=[1], keepdim=true, out=%t); return %t",
       sizes});
}

TEST_CASE("lane-0 regions") {
  check_symbolic(
      {"%a: f32[32, 4], %b: f32[64, 4]",
       "%r, %s = lane0 { %c = sum(%a, dims=[1]); %d = amax(%b); %e = mul(%c, %d); "
       "%f = amax(%b, dims=[1]); %g = mean(%a); %h = sub(%f, %g); yield %e, %h }; return %r, %s"});
  check_symbolic(
      {"", "%y = lane0 { %a = arange(40); %b = cumsum(%a, dim=0); yield %b }; return %y"});
  check_symbolic({"%x: f16[5, 6], %i: i64[3]",
                  "%t = permute(%x, dims=[1, 0]); %y, %z = lane0 { %a = index_select(%t, %i); %b = "
                  "argmax(%a, dim=1); %c = gt(%a, 0); yield %b, %c }; return %y, %z"});
  // Several warps a block; with the most rows, each warp goes round again.
  check_symbolic(
      {"%x: f32[M, 40]",
       "%y = lane0(rows=true) { %a = cumsum(%x, dim=1); %b = add(%a, M); yield %b }; return %y",
       {{{'M', 0}}, {{'M', 1}}, {{'M', 7}}}});
  check_symbolic({"%x: i32[M, 2]",
                  "%y = lane0(rows=true) { %a = cumsum(%x, dim=1); yield %a }; return %y",
                  {{{'M', 4101}}}});
  check_symbolic(
      {"%x: f32[48]",
       "%y = for %i in range(0, 3, 1) carry(%c = %x) { %n = lane0 { %a = softmax(%c, dim=0); "
       "%b = mul(%a, %i); %d = add(%b, %c); yield %d }; yield %n }; return %y"});
}

// HOSTJIT_KERNEL_TRIALS asks for more.
TEST_CASE("random layouts and sizes") {
  constexpr std::array dtypes{"f32", "f32", "f64", "i32", "u8", "f16"};
  constexpr std::array views{"permute(%x, dims=[0, 1, 2])", "permute(%x, dims=[0, 2, 1])",
                             "permute(%x, dims=[2, 0, 1])", "permute(%x, dims=[1, 0, 2])",
                             "slice(%x, dim=2, start=-8)",  "slice(%x, dim=1, step=2)"};
  constexpr std::array bodies{
      "%y = mul(%v, 3)",
      "%y = sum(%v, dims=[@])",
      "%y = sum(%v, dims=[0, 2])",
      "%y = argmax(%v, dim=@)",
      "%y = argmax(%v)",
      "%y = cumsum(%v, dim=@)",
      "%m = amax(%v, dims=[@], keepdim=true); %y = sub(%m, %v)",
      "%c = cast(%v, dtype=f32); %y = softmax(%c, dim=@)",
      "%c = cast(%v, dtype=f64); %y = layer_norm(%c, dims=[1, 2])",
  };
  constexpr std::array<std::int64_t, 14> sizes{1,  2,  3,   4,   8,    12,   31,
                                               33, 64, 100, 260, 1028, 4100, 20000};
  const char* asked = std::getenv("HOSTJIT_KERNEL_TRIALS");
  std::mt19937 random(4);
  const auto any_of = [&](const auto& choices) { return choices.at(random() % choices.size()); };
  for (int left = asked != nullptr ? std::stoi(asked) : 12; left > 0; --left) {
    std::string body = std::string("%v = ") + any_of(views) + "; ";
    body += any_of(bodies);
    if (const std::size_t dim = body.find('@'); dim != std::string::npos) {
      body[dim] = static_cast<char>('0' + random() % 3);
    }
    Sizes shape;
    do {
      shape = {{'L', any_of(sizes)}, {'M', any_of(sizes)}, {'N', any_of(sizes)}};
    } while (shape['L'] * shape['M'] * shape['N'] > (asked != nullptr ? 90000 : 10000));
    const KernelTrial trial{std::string("%x: ") + any_of(dtypes) + "[L, M, N]",
                            body + "; return %y",
                            {shape},
                            random() % 4 == 0};
    (random() % 2 == 0 ? check_symbolic : check_static)(trial);
  }
}

}  // namespace
}  // namespace hostjit::test
