// hostjit's own matmul, for few rows and for quantised weights, against the interpreter.
#include "cuda/matmuls.hpp"

namespace hostjit::test {
namespace {

std::int64_t library_calls() { return counted("cublasGemmEx") + counted("cublasLtMatmul"); }

TEST_CASE("few rows take a kernel of ours, whatever the matrix's layout and dtype") {
  const std::pair<DType, DType> dtypes[] = {{DType::f32, DType::f32},
                                            {DType::f16, DType::f16},
                                            {DType::bf16, DType::bf16},
                                            {DType::f32, DType::f16},
                                            {DType::f32, DType::bf16}};
  for (const auto& [left, right] : dtypes) {
    for (const std::int64_t k : {7, 40, left == DType::f32 ? 1160 : 16}) {
      for (const bool is_linear : {false, true}) {
        const Tensor matrix = small_numbers(right, is_linear ? Shape{19, k} : Shape{k, 19}, 2);
        const std::string text = "func @main(%x: " + std::string(name_of(left)) + "[B, L, " +
                                 std::to_string(k) + "], %w: " + type_of(matrix) +
                                 ") {\n%y = " + (is_linear ? "linear" : "matmul") +
                                 "(%x, %w)\nreturn %y }";
        INFO(text);
        const Executable product = compiled_for_gpu(text);
        const std::int64_t before = library_calls();
        for (const Shape& shape : {Shape{1, 1, k}, Shape{2, 3, k}, Shape{0, 3, k}}) {
          CHECK(difference_on_gpu(product, {small_numbers(left, shape), matrix}) == "");
        }
        CHECK(library_calls() == before);
        CHECK(difference_on_gpu(product,
                                {matrices(left, {2, 3, k}, Layout::sliced_rows), matrix}) == "");
      }
    }
  }
}

TEST_CASE("thin_rows says where cuBLAS takes over, and both add the bias and the GELU") {
  const std::string text = R"(func @main(%x: f32[M, 8], %w: f32[5, 8], %b: f32[5]) {
    %h = linear(%x, %w, %b)
    %y = gelu(%h, approximate="tanh")
    return %y
  })";
  for (const int limit : {0, 3, 16}) {
    const Executable layer = compiled_for_gpu(text, {.thin_rows = limit});
    for (const std::int64_t rows : {1, 3, 4, 16, 17}) {
      const std::int64_t before = library_calls();
      CHECK(difference_on_gpu(layer, layer_arguments(DType::f32, rows, 5, 8), 1e-4) == "");
      CHECK(layer.stats().launches == 1);
      CHECK(library_calls() - before == (rows > limit && is_on_stand_in() ? 1 : 0));
    }
  }
  check_contains(refusal<ProgramError>([&] { compiled_for_gpu(text, {.thin_rows = 65}); }),
                 "thin_rows");
}

TEST_CASE("each precision gives what it gives on the CPU") {
  Weights weights;
  weights.add("w", small_numbers(DType::f32, {21, 1100}, 2));
  const Program program = parse(R"(func @main(%x: f32[M, 1100], %ids: i64[I]) {
    %w = constant(name="w") : f32[21, 1100]
    %y = linear(%x, %w)
    %rows = index(%w, %ids)
    return %y, %rows
  })",
                                {.store = weights});
  for (const char* precision : {"int8", "int8/32", "*=int4, w=int4", "bf16"}) {
    INFO(precision);
    const Executable function = compile(program, {.device = "cuda", .precision = precision});
    const Executable oracle = compile(program, {.engine = Engine::interp, .precision = precision});
    std::vector<double> values = doubles_of(small_numbers(DType::f32, {6, 1100}));
    std::ranges::transform(values, values.begin(),
                           [at = 0](double each) mutable { return each * std::sin(++at); });
    std::fill_n(values.begin(), 200, 0);
    values[1100] = NAN;
    std::ranges::for_each(std::span(values).subspan(2200, 1100),
                          [](double& each) { each *= 1e-36; });
    const std::vector<Datum> arguments{tensor_of(DType::f32, {6, 1100}, values),
                                       tensor_of(DType::i64, {3}, {20, -21, 7})};
    const std::vector<Datum> results = function(arguments);
    const std::vector<Datum> expected = oracle(arguments);
    CHECK(mismatch(doubles_of(results[0]), doubles_of(expected[0]), 1e-4) == "");
    CHECK(doubles_of(results[1]) == doubles_of(expected[1]));
    check_contains(
        refusal<RunError>([&] { function({arguments[0], tensor_of(DType::i64, {1}, {21})}); }),
        "index");
  }
}

TEST_CASE("rounded rows have the CPU's bytes") {
  for (const std::string format : {"int8", "whole", "bf16"}) {
    const Executable function = compiled_for_gpu(R"(func @main(%x: f32[M, 150]) {
      %wide = mul(%x, 51.5)
      %y = quantize(%wide, size=150, group=64, format=")" +
                                                 format + "\")\nreturn %y }");
    CHECK(difference_on_gpu(function, {small_numbers(DType::f32, {5, 150})}) == "");
  }
}

}  // namespace
}  // namespace hostjit::test
