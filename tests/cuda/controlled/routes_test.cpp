// Which calls a product turns into.
#include "cuda/controlled/steering.hpp"
#include "cuda/matmuls.hpp"

namespace hostjit::test {
namespace {

// Such as "1 gemm, 2 kernels", for a call that must also be right.
std::string route_of(const Executable& executable, const std::vector<Datum>& arguments,
                     double tolerance = 0) {
  const std::pair<const char*, const char*> functions[] = {{"cublasGemmEx", " gemm"},
                                                           {"cublasGemmStridedBatchedEx", " batch"},
                                                           {"cublasLtMatmul", " lt"},
                                                           {"cuLaunchKernel", " kernel"}};
  std::map<std::string, std::int64_t> before;
  for (const auto& [function, word] : functions) {
    before[function] = stand_in_count(function);
  }
  CHECK(difference_on_gpu(executable, arguments, tolerance) == "");
  std::string route;
  for (const auto& [function, word] : functions) {
    if (const std::int64_t calls = stand_in_count(function) - before[function]) {
      route += (route.empty() ? "" : ", ") + std::to_string(calls) + word;
    }
  }
  return route;
}

Executable without_graphs(const std::string& text) {
  return compiled_for_gpu(text, {.graphs = false});
}

TEST_CASE_FIXTURE(Steering, "only a matrix that cuBLAS cannot take is copied") {
  const Executable product = without_graphs(with_dtype(plain_product, DType::f32));
  const auto route = [&](Layout left, Layout right) {
    return route_of(product,
                    {matrices(DType::f32, {5, 3}, left), matrices(DType::f32, {3, 7}, right)});
  };
  for (const Layout left : direct_layouts) {
    for (const Layout right : direct_layouts) {
      CHECK(route(left, right) == "1 gemm");
    }
  }
  for (const Layout copied : copied_layouts) {
    CHECK(route(copied, Layout::by_columns) == "1 gemm, 1 kernel");
    CHECK(route(copied, copied) == "1 gemm, 2 kernel");
  }
}

TEST_CASE_FIXTURE(Steering, "a batch is one call") {
  const auto route = [](const Shape& left, const Shape& right) {
    return route_of(without_graphs("func @main(%a: f32" + listed(left) + ", %b: f32" +
                                   listed(right) + ") { %c = matmul(%a, %b)\n return %c }"),
                    {small_numbers(DType::f32, left), small_numbers(DType::f32, right)});
  };
  CHECK(route({2, 3, 4, 5}, {2, 3, 5, 6}) == "1 batch");
  CHECK(route({2, 3, 4, 5}, {5, 6}) == "1 gemm");
  CHECK(route({0, 4, 5}, {0, 5, 6}) == "");
}

TEST_CASE_FIXTURE(Steering, "an epilogue is fused if the heuristic finds a kernel for it") {
  const std::vector<Datum> arguments = layer_arguments(DType::f32, 6, 8, 4);
  const auto route = [&](const std::string& activation) {
    return route_of(without_graphs(layer(DType::f32, activation)), arguments, 1e-5);
  };
  const std::string tanh_gelu = "gelu(%h, approximate=\"tanh\")";
  CHECK(route("") == "1 lt");
  CHECK(route(tanh_gelu) == "1 lt");
  for (const std::int64_t heuristic : {1, 2}) {
    trim();
    set("heuristic", heuristic);
    CHECK(route("") == "1 gemm, 1 kernel");
    CHECK(route(tanh_gelu) == "1 gemm, 1 kernel");
  }
  trim();
}

TEST_CASE_FIXTURE(Steering, "the heuristic is asked once for a shape") {
  const Executable executable = without_graphs(layer(DType::f32, ""));
  const std::vector<Datum> arguments = on_gpu(layer_arguments(DType::f32, 3, 4, 11));
  CHECK(added("cublasLtMatmulAlgoGetHeuristic", [&] {
          executable(arguments);
          executable(arguments);
        }) == 1);
}

TEST_CASE_FIXTURE(Steering, "TF32 reaches cuBLAS when it is asked for") {
  const Tensor nearly_ones = tensor_of(DType::f32, {2, 2}, std::vector(4, 1 + 0x1p-14));
  const auto results = compiled_for_gpu(with_dtype(plain_product, DType::f32),
                                        {.tf32 = true})({nearly_ones, nearly_ones});
  CHECK(doubles_of(results[0]) == std::vector(4, 2.0));
}

}  // namespace
}  // namespace hostjit::test
