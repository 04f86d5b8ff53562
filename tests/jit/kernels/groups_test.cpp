// Kernels against the interpreter.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/element.hpp"
#include "jit/kernels/check.hpp"
#include "runtime/abi.hpp"

namespace hostjit::testing {
namespace {

using Sizes = std::vector<std::map<std::string, std::int64_t>>;

constexpr std::array all_dtypes{DType::f32, DType::f64, DType::f16, DType::bf16,   DType::i8,
                                DType::u8,  DType::i32, DType::i64, DType::boolean};

Sizes matrices(std::initializer_list<std::pair<std::int64_t, std::int64_t>> shapes) {
  Sizes sizes;
  for (const auto& [rows, columns] : shapes) {
    sizes.push_back({{"M", rows}, {"N", columns}, {"B", 1 + (rows + columns) % 3}});
  }
  return sizes;
}

Sizes filled() { return matrices({{1, 1}, {3, 7}, {2, 16}, {17, 33}, {40, 5}, {4, 130}}); }

Sizes with_empty() {
  Sizes sizes = filled();
  std::ranges::copy(matrices({{0, 3}, {3, 0}, {0, 0}}), std::back_inserter(sizes));
  return sizes;
}

// One group that stores each of the expressions, so that it is compiled once. `where` ties them
// together, as every member must lead to the last.
Group all_of(const std::string& parameters, const std::vector<std::string>& expressions) {
  Group group{parameters + ", %c: bool[N]", "%t0 = copy(%c)", ""};
  for (std::size_t index = 0; index < expressions.size(); ++index) {
    group.body += fmt::format(";%r{0} = {1};%t{2} = where(%c, %t{0}, %r{0})", index,
                              expressions[index], index + 1);
    group.results += fmt::format("%r{}, ", index);
  }
  group.results += fmt::format("%t{}", expressions.size());
  return group;
}

std::vector<std::string> applied(std::initializer_list<const char*> names, const char* operands) {
  std::vector<std::string> expressions;
  for (const char* name : names) {
    expressions.push_back(fmt::format("{}({})", name, operands));
  }
  return expressions;
}

void check_elementwise(DType dtype, const std::vector<std::string>& expressions, bool exact,
                       Data data = Data::awkward) {
  check_group(all_of(fmt::format("%a: {0}[N], %b: {0}[N], %s: f64", name_of(dtype)), expressions),
              {.sizes = {{{"N", 1003}}, {{"N", 3}}}, .data = data, .exact = exact});
}

TEST_CASE("element-wise operations on every dtype") {
  for (const DType dtype : all_dtypes) {
    check_elementwise(dtype, applied({"add", "mul", "div", "maximum", "minimum"}, "%a, %b"), true);
    check_elementwise(dtype, applied({"eq", "ne", "lt", "le", "gt", "ge"}, "%a, %b"), true);
    check_elementwise(dtype, {"abs(%a)", "sqrt(%a)", "mul(%a, %s)", "add(%s, %a)", "div(%a, 0.3)"},
                      true);
    if (!is_float(dtype)) {
      check_elementwise(dtype, {"and(%a, %b)", "or(%a, %b)", "not(%a)"}, true);
    }
    if (dtype != DType::boolean) {
      check_elementwise(dtype, {"sub(%a, %b)", "neg(%a)", "relu(%a)"}, true);
      check_elementwise(dtype, {"floordiv(%a, %b)", "rem(%a, %b)", "rem(%a, -3)"}, true,
                        Data::nonzero);
      check_elementwise(dtype, {"pow(%a, %b)", "pow(%a, 2)", "pow(%a, 3)"}, false);
    }
  }
}

TEST_CASE("the math functions") {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
    check_elementwise(dtype, applied({"exp", "log", "tanh", "erf", "sigmoid"}, "%a"), false);
    check_elementwise(dtype, {"sin(%a)", "cos(%a)", "gelu(%a)", "gelu(%a, approximate=\"tanh\")"},
                      false);
    check_elementwise(dtype, {"rsqrt(%a)", "pow(%a, 0.5)", "pow(%a, -0.5)", "pow(%a, -2)"}, false);
  }
}

TEST_CASE("casts between all dtypes") {
  std::vector<std::string> casts;
  casts.reserve(std::size(all_dtypes));
  for (const DType dtype : all_dtypes) {
    casts.push_back(fmt::format("cast(%a, dtype={})", name_of(dtype)));
  }
  for (const DType dtype : all_dtypes) {
    check_elementwise(dtype, casts, true);
  }
}

TEST_CASE("broadcasts and new tensors") {
  const std::vector<Group> groups{
      {"%x: f32[B, M, N], %r: f32[N], %c: f32[M, 1], %z: f32[]",
       "%e = neg(%c);%a = add(%x, %r);%b = mul(%a, %e);%y = sub(%b, %z)"},
      {"%x: i64[M, N]", "%r = arange(N);%a = mul(%r, M);%y = add(%x, %a)"},
      {"%x: i8[M, N], %s: f64", "%f = full(%s) : i8[M, N];%y = add(%x, %f)"},
      {"%x: f16[M, N], %c: bool", "%y = where(%c, %x, 2.5)"},
      {"%x: f32[M, 3, 5], %r: f32[3, 1]", "%y = add(%x, %r)"},
      {"%x: u8[M, 24], %r: u8[24]", "%y = add(%x, %r)"},
      {"%x: f32[1, 1]", "%y = neg(%x)"},
      {"%x: f32[M, 0], %r: f32[0]", "%y = add(%x, %r)"},
  };
  for (const Group& group : groups) {
    check_group(group, {.sizes = with_empty(), .exact = true, .in_place = true});
  }
}

TEST_CASE("permuted operands") {
  for (const char* dims : {"2, 1, 0", "0, 2, 1", "1, 0, 2", "1, 2, 0"}) {
    for (const char* body : {"%y = neg(%t)", "%y = softmax(%t, dim=2)", "%y = argmax(%t)"}) {
      check_group(
          {"%x: f32[B, M, N]", body, "%y", {}, fmt::format("%t = permute(%x, dims=[{}])", dims)},
          {.sizes = filled(), .everywhere = false});
    }
  }
  check_group({"%x: i8[N, N]", "%y = sub(%x, %t)", "%y", {}, "%t = permute(%x, dims=[1, 0])"},
              {.sizes = with_empty()});
}

TEST_CASE("reductions along rows, down columns and over everything") {
  for (const DType dtype : all_dtypes) {
    const std::string parameters = fmt::format("%x: {}[M, N]", name_of(dtype));
    const bool everywhere = dtype == DType::f32 || dtype == DType::i8;
    for (const int dim : {0, 1}) {
      check_group({parameters, fmt::format("%y = sum(%x, dims=[{}])", dim)},
                  {.sizes = with_empty(), .everywhere = everywhere});
      check_group({parameters, fmt::format("%y = cumsum(%x, dim={})", dim)},
                  {.sizes = with_empty(), .everywhere = everywhere});
      check_group({parameters,
                   fmt::format("%a = amax(%x, dims=[{0}]);%b = amin(%x, dims=[{0}]);"
                               "%i = argmax(%x, dim={0});%c = eq(%a, %b);%y = add(%c, %i)",
                               dim),
                   "%a, %b, %i, %y"},
                  {.sizes = filled(), .data = Data::awkward, .everywhere = everywhere});
    }
  }
  for (const char* body : {"%y = mean(%x)", "%y = mean(%x, dims=[0, 2], keepdim=true)",
                           "%y = sum(%x, dims=[1])", "%a = exp(%x);%y = sum(%a, dims=[1, 2])"}) {
    check_group({"%x: f32[B, M, N]", body}, {.sizes = with_empty()});
  }
  check_group({"%x: i32[B, M, N]", "%y = argmax(%x)"}, {.sizes = filled()});
}

TEST_CASE("reductions and row operations over static sizes") {
  for (const char* shape :
       {"", "1", "M, 1", "M, 3", "3, M", "M, 16", "M, 24", "M, 37", "2, 5000"}) {
    for (const char* body : {"%y = mean(%x, dims=[-1])", "%y = argmax(%x, dim=-1)",
                             "%y = softmax(%x, dim=-1)", "%y = cumsum(%x, dim=-1)"}) {
      check_group({fmt::format("%x: f32[{}]", shape), body},
                  {.sizes = matrices({{1, 0}, {19, 0}}), .everywhere = false});
    }
  }
  check_group({"%x: f32[M, 0]", "%y = mean(%x, dims=[1])"}, {.sizes = filled()});
}

TEST_CASE("row operations with their producers and consumers, also in place") {
  const std::vector<Group> groups{
      {"%x: f32[M, N]", "%y = softmax(%x, dim=1)"},
      {"%x: f32[M, N]", "%y = softmax(%x, dim=0)"},
      {"%x: f16[M, N]", "%y = softmax(%x, dim=1)"},
      {"%x: f64[M, N]", "%y = softmax(%x, dim=1)"},
      {"%x: f32[B, M, N], %m: f32[B, 1, N]",
       "%a = mul(%x, 0.25);%b = add(%a, %m);%y = softmax(%b, dim=2)"},
      {"%x: f32[M, N]", "%a = softmax(%x, dim=1);%y = add(%a, %x)"},
      {"%x: f32[M, N], %r: f32[M, N]", "%a = softmax(%r, dim=1);%y = add(%a, %x)"},
      {"%x: f32[M, N], %r: f32[M, N], %w: f32[N], %b: f32[N]",
       "%a = add(%x, %r);%y = layer_norm(%a, %w, %b, eps=0.01)"},
      {"%x: f32[M, N], %r: f32[M, N]", "%a = add(%x, %r);%y = layer_norm(%a)", "%a, %y"},
      {"%x: f32[M, 12], %r: f32[M, 12]", "%a = add(%x, %r);%y = layer_norm(%a)"},
      {"%x: bf16[B, M, N], %w: bf16[M, N]", "%y = layer_norm(%x, %w, dims=[1, 2])"},
      {"%x: f32[M, N]",
       "%q = mul(%x, %x);%m = mean(%q, dims=[1], keepdim=true);%r = rsqrt(%m);%y = mul(%x, %r)",
       "%y, %m"},
      {"%x: f32[M, 1], %r: f32[M, N]",
       "%n = sum(%r, dims=[1], keepdim=true);%a = add(%r, %x);%y = mul(%a, %n)", "%n, %y"},
      {"%x: f32[M, N]", "%a = abs(%x);%c = cumsum(%a, dim=1);%y = sub(%c, %x)"},
  };
  for (const Group& group : groups) {
    check_group(group, {.sizes = with_empty(), .in_place = true});
  }
  check_group({"%x: f32[M, N]", "%y = softmax(%x, dim=1)"},
              {.sizes = matrices({{300, 3}, {9, 20}}), .data = Data::awkward});
}

TEST_CASE("gathers") {
  const std::vector<Group> groups{
      {"%t: f32[5, N], %i: i64[B, M]", "%y = index_select(%t, %i, dim=0)"},
      {"%t: i8[M, 5], %i: i32[N]", "%y = index_select(%t, %i, dim=1)"},
      {"%t: f32[5, N], %i: i64[]", "%y = index_select(%t, %i, dim=0)"},
      {"%t: f16[5, 5, B], %i: i64[M, 1], %j: i64[N]", "%k = sub(%j, 5);%y = index(%t, %i, %k)"},
      {"%t: f32[5, N], %i: i64[M], %p: f32[M, N]",
       "%e = index_select(%t, %i, dim=0);%a = add(%e, %p);%y = layer_norm(%a)"},
  };
  for (const Group& group : groups) {
    check_group(group, {.sizes = with_empty()});
  }
}

TEST_CASE("a bad index or a zero divisor gives its status") {
  const auto status = [](const char* body, std::int64_t bad) {
    const KernelRig rig({"%t: i64[3, N], %i: i64[3, 1]", body}, true);
    std::mt19937 random(1);
    std::array<std::int64_t, 3> indices{1, 1, bad};
    std::vector<Datum> arguments{
        random_tensor(random, DType::i64, std::array<std::int64_t, 2>{3, 9}),
        Tensor(DType::i64, indices.data(), std::array<std::int64_t, 2>{3, 1})};
    indices[2] = 1;
    arguments.push_back(rig.interpret(arguments).front());
    indices[2] = bad;
    return rig.run(arguments);
  };
  for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-4}, INT64_MIN, INT64_MAX}) {
    CHECK(status("%y = index_select(%t, %i, dim=0)", index) == runtime::index_out_of_range);
    CHECK(status("%y = index(%t, %i)", index) == runtime::index_out_of_range);
  }
  CHECK(status("%y = index_select(%t, %i, dim=0)", -1) == runtime::index_out_of_range);
  CHECK(status("%y = index(%t, %i)", -3) == 0);
  CHECK(status("%y = floordiv(%t, %i)", 0) == runtime::division_by_zero);
  CHECK(status("%y = rem(%t, %i)", 0) == runtime::division_by_zero);
}

Group product(DType dtype, const char* left, const char* body, std::int64_t rows,
              std::int64_t columns) {
  std::mt19937 random(2);
  return {fmt::format(fmt::runtime(left), name_of(dtype)),
          body,
          "%y",
          {{"w", random_tensor(random, dtype, std::array{rows, columns})}}};
}

TEST_CASE("products and their epilogues") {
  Sizes sizes;
  for (const std::int64_t rows : {0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 16, 48, 49, 97}) {
    sizes.push_back({{"M", rows}, {"B", 1 + rows % 2}});
  }
  for (const Group& group : {
           product(DType::f32, "%x: {}[M, 13]", "%y = matmul(%x, %w)", 13, 83),
           product(DType::f64, "%x: {0}[B, M, 7], %b: {0}[35]",
                   "%p = linear(%x, %w, %b);%y = tanh(%p)", 35, 7),
           product(DType::f32, "%x: {0}[B, M, 5], %r: {0}[M, 64]",
                   "%p = linear(%x, %w);%g = gelu(%p);%y = add(%g, %r)", 64, 5),
           product(DType::f32, "%x: {}[M, 9]", "%y = matmul(%x, %w)", 9, 1),
           product(DType::f32, "%x: {}[M, 1]", "%p = matmul(%x, %w);%y = gt(%p, 0)", 1, 3),
       }) {
    check_group(group, {.sizes = sizes});
  }
  for (const char* left : {"%x: {}[70]", "%x: {}[0, 70]", "%x: {}[1, 70]", "%x: {}[13, 70]",
                           "%x: {}[3, 1, 70]", "%x: {}[50, 70]"}) {
    check_group(product(DType::f32, left, "%y = linear(%x, %w)", 20, 70), {.everywhere = false});
  }
}

TEST_CASE("a long sum of f32 stays accurate") {
  constexpr std::int64_t count = 1 << 22;
  std::vector<float> tenths(count, 0.1F);
  float total = 0;
  const KernelRig rig({"%x: f32[N]", "%y = sum(%x)"}, true);
  rig.run({Tensor(DType::f32, tenths.data(), std::array{count}), Tensor(DType::f32, &total, {})});
  CHECK(total == 0.1F * count);
}

TEST_CASE("code for other processors calls nothing but the C library") {
  std::vector<Group> groups{
      product(DType::f32, "%x: {}[M, 13]", "%p = matmul(%x, %w);%y = gelu(%p)", 13, 83),
      {"%x: bf16[M, N]", "%a = softmax(%x, dim=1);%y = argmax(%a, dim=1)"},
      all_of("%a: f64[N]", {"cast(%a, dtype=f16)", "cast(%a, dtype=bf16)"}),
      all_of("%a: i64[N]", {"cast(%a, dtype=f16)", "pow(%a, %a)"}),
      all_of("%a: f16[N]", {"cast(%a, dtype=f64)", "cast(%a, dtype=i64)", "sin(%a)"}),
      product(DType::f32, "%x: {}[M, 1800]", "%y = linear(%x, %w)", 21, 1800),
      {"%x: f16[M, N], %i: i64[37]", "%y = index_select(%x, %i, dim=1)"},
      {"%x: f32[M, N], %i: i64[K]", "%y = index_select(%x, %i, dim=1)"},
      {"%a: f64[]", "%y = cast(%a, dtype=f16)"},
      {"%a: f16[]", "%y = cast(%a, dtype=f64)"},
  };
  for (const Processor& processor : std::vector<Processor>{{"x86_64-linux-gnu", "x86-64"},
                                                           {"x86_64-linux-gnu", "sandybridge"},
                                                           {"x86_64-linux-gnu", "haswell"},
                                                           {"x86_64-linux-gnu", "skylake-avx512"},
                                                           {"x86_64-linux-gnu", "sapphirerapids"},
                                                           {"aarch64-linux-gnu", "neoverse-n1"}}) {
    std::set<std::string> names;
    for (const Group& group : groups) {
      const std::vector<std::string> found = outside_symbols(group, processor);
      names.insert(found.begin(), found.end());
    }
    CAPTURE(processor.name);
    CHECK(fmt::format("{}", fmt::join(names, " ")) == "");
  }
}

}  // namespace
}  // namespace hostjit::testing
