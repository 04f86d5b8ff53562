// Matrix products on a GPU. Their elements are small whole numbers, so most results are exact.
#include "cuda/matmuls.hpp"

namespace hostjit::test {
namespace {

std::vector<Layout> all_layouts() {
  std::vector<Layout> layouts(std::begin(direct_layouts), std::end(direct_layouts));
  layouts.insert(layouts.end(), std::begin(copied_layouts), std::end(copied_layouts));
  return layouts;
}

TEST_CASE("products of every dtype and layout") {
  const std::vector<Layout> layouts = all_layouts();
  const std::array<std::int64_t, 3> sizes[] = {{5, 7, 3}, {1, 4, 6}, {6, 1, 4},
                                               {4, 5, 1}, {1, 1, 9}, {16, 8, 24}};
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32}) {
    CHECK(leaks_of([&] {
            const Executable product = compiled_for_gpu(with_dtype(plain_product, dtype));
            auto turn = static_cast<std::size_t>(dtype);
            for (const Layout left : layouts) {
              for (const Layout right : layouts) {
                const auto [m, n, k] = sizes[turn++ % std::size(sizes)];
                INFO(name_of(dtype), listed({{m, n, k}}), " layouts ", left, " and ", right);
                CHECK(difference_on_gpu(product, {matrices(dtype, {m, k}, left, 1),
                                                  matrices(dtype, {k, n}, right, 2)}) == "");
              }
            }
          }) == "");
  }
}

TEST_CASE("a product is written through a destination of any layout") {
  const Program program = parse(R"(
    func @main(%a: f32[B, M, K], %b: f32[B, K, N], inout %c: f32[B, M, N]) {
      matmul(%a, %b, out=%c)
      return %c
    })");
  const Executable product = compile(program, {.device = "cuda"});
  for (const Layout layout : all_layouts()) {
    for (const std::int64_t k : {0, 4}) {
      if (layout < Layout::repeated_row) {
        INFO("layout ", layout, ", k ", k);
        const std::vector<Datum> arguments{small_numbers(DType::f32, {2, 3, k}),
                                           small_numbers(DType::f32, {2, k, 5}),
                                           matrices(DType::f32, {2, 3, 5}, layout)};
        const std::vector<Datum> results = product(on_gpu(arguments));
        CHECK(doubles_of(results[0]) ==
              doubles_of(compile(program, {.engine = Engine::interp})(arguments)[0]));
      }
    }
  }
}

TEST_CASE("batches, broadcasts, vectors and empty products") {
  struct Family {
    std::string left;
    std::string right;
    std::vector<std::pair<Shape, Shape>> shapes;
  };
  const Family families[] = {
      {"[B, M, K]",
       "[B, K, N]",
       {{{3, 4, 5}, {3, 5, 2}},
        {{1, 4, 5}, {1, 5, 2}},
        {{4, 1, 5}, {4, 5, 1}},
        {{0, 4, 5}, {0, 5, 2}},
        {{3, 0, 5}, {3, 5, 2}},
        {{3, 4, 5}, {3, 5, 0}},
        {{3, 4, 0}, {3, 0, 2}}}},
      {"[B, M, K]", "[K, N]", {{{3, 4, 5}, {5, 2}}, {{11, 1, 5}, {5, 2}}, {{3, 4, 0}, {0, 2}}}},
      {"[M, K]", "[B, K, N]", {{{4, 5}, {3, 5, 2}}, {{4, 5}, {12, 5, 2}}}},
      {"[B, 1, M, K]", "[H, K, N]", {{{2, 1, 3, 4}, {3, 4, 5}}, {{10, 1, 3, 4}, {9, 4, 5}}}},
      {"[B, H, M, K]", "[B, H, K, N]", {{{2, 3, 4, 5}, {2, 3, 5, 4}}}},
      {"[K]", "[B, K, N]", {{{5}, {3, 5, 2}}, {{0}, {3, 0, 2}}}},
      {"[M, K]", "[K]", {{{4, 5}, {5}}}},
      {"[K]", "[K]", {{{9}, {9}}, {{0}, {0}}}},
  };
  std::size_t turn = 0;
  for (const auto& [left, right, shapes] : families) {
    const DType dtype = float_dtypes[turn++ % std::size(float_dtypes)];
    const Executable product = compiled_for_gpu(with_dtype(
        "func @main(%a: T" + left + ", %b: T" + right + ") { %c = matmul(%a, %b)\n return %c }",
        dtype));
    for (const auto& pair : shapes) {
      for (const Layout layout : all_layouts()) {
        const auto operand = [&](const Shape& shape, Layout wanted, unsigned seed) {
          return shape.size() == 1 ? small_numbers(dtype, shape, seed)
                                   : matrices(dtype, shape, wanted, seed);
        };
        INFO(name_of(dtype), listed(pair.first), listed(pair.second), " layout ", layout);
        CHECK(difference_on_gpu(product, {operand(pair.first, layout, 1),
                                          operand(pair.second, Layout::by_rows, 2)}) == "");
        CHECK(difference_on_gpu(product, {operand(pair.first, Layout::by_rows, 1),
                                          operand(pair.second, layout, 2)}) == "");
      }
    }
  }
}

TEST_CASE("a bias and an activation after a product") {
  for (const DType dtype : float_dtypes) {
    for (const char* activation : {"", "gelu(%h, approximate=\"tanh\")", "gelu(%h)", "relu(%h)"}) {
      const Executable executable = compiled_for_gpu(layer(dtype, activation));
      const std::array<std::int64_t, 3> sizes[] = {{8, 16, 8}, {3, 5, 7}, {1, 4, 3},
                                                   {4, 1, 3},  {2, 3, 0}, {0, 3, 2}};
      for (const auto& size : sizes) {
        INFO(name_of(dtype), listed(size), std::string(activation));
        CHECK(difference_on_gpu(executable, layer_arguments(dtype, size[0], size[1], size[2]),
                                activation_tolerance(dtype)) == "");
      }
    }
  }
}

TEST_CASE("products by a constant weight") {
  for (const DType dtype : float_dtypes) {
    const Program program = parse(with_dtype(R"(
      func @main(%x: T[M, 4]) {
        %w = constant(name="w") : T[4, 4]
        %b = constant(values=[1, 0, -1, 2]) : T[4]
        %t = permute(%w, dims=[1, 0])
        %p = linear(%x, %w)
        %q = linear(%x, %w, %b)
        %r = matmul(%x, %w)
        %s = matmul(%x, %t)
        %u = linear(%x, %t)
        return %p, %q, %r, %s, %u
      })",
                                             dtype),
                                  {.weights = {{"w", small_numbers(dtype, {4, 4}, 2)}}});
    CHECK(difference_on_gpu(compile(program, {.device = "cuda"}), {small_numbers(dtype, {3, 4})}) ==
          "");
  }
}

TEST_CASE("a bias and operands that are barely aligned") {
  const Executable executable = compiled_for_gpu(R"(
    func @main(%x: f16[5, 8], %w: f16[8, 8], %b: f16[16], %x0: i64, %b0: i64) {
      %rows = slice(%x, dim=0, start=%x0)
      %bias = slice(%b, dim=0, start=%b0, stop=%b0 + 8) : f16[8]
      %y = linear(%rows, %w, %bias)
      return %y
    })");
  for (const std::int64_t first_row : {0, 1}) {
    for (const std::int64_t first_bias : {0, 1, 8}) {
      CHECK(difference_on_gpu(executable,
                              {small_numbers(DType::f16, {5, 8}), small_numbers(DType::f16, {8, 8}),
                               small_numbers(DType::f16, {16}), first_row, first_bias}) == "");
    }
  }
}

TEST_CASE("an epilogue is the very function that the program names") {
  // At 2.7 the two forms of GELU are 4.7e-4 apart.
  const auto through = [](const std::string& activation, double x) {
    return difference_on_gpu(
        compiled_for_gpu(layer(DType::f32, activation)),
        {tensor_of(DType::f32, {2, 1}, {x, -x}), tensor_of(DType::f32, {4, 1}, {1, 1, 1, 1}),
         tensor_of(DType::f32, {4}, {0, 0, 0, 0})},
        1e-5);
  };
  CHECK(through("gelu(%h)", 2.7) == "");
  CHECK(through("relu(%h)", std::nan("")) == "");
}

TEST_CASE("products keep their precision unless TF32 is asked for") {
  constexpr std::int64_t n = 64;
  const auto filled = [](DType dtype, const Shape& shape, double value) {
    return tensor_of(dtype, shape, std::vector(shape[0] * shape[1], value));
  };
  const std::vector<Datum> singles{filled(DType::f32, {n, n}, 1 + 0x1p-14),
                                   filled(DType::f32, {n, n}, 1)};
  const std::string text = with_dtype(plain_product, DType::f32);
  CHECK(difference_on_gpu(compiled_for_gpu(text), singles) == "");
  CHECK(difference_on_gpu(compiled_for_gpu(text, {.tf32 = true}), singles, 1e-3) == "");

  // Partial sums in bf16 would stop growing at 4096.
  constexpr std::int64_t k = 8192;
  const Tensor ones = filled(DType::bf16, {2, k}, 1);
  CHECK(difference_on_gpu(compiled_for_gpu(with_dtype(plain_product, DType::bf16)),
                          {ones, filled(DType::bf16, {k, 2}, 1)}) == "");
  CHECK(difference_on_gpu(compiled_for_gpu(layer(DType::bf16, "")),
                          {ones, ones, tensor_of(DType::bf16, {2}, {0, 64})}) == "");
}

}  // namespace
}  // namespace hostjit::test
