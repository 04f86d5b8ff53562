// cuBLAS and cuBLASLt. The enumerators' values are those of NVIDIA's headers.
#include <array>

#include "cuda/stand_in_tests/bench.hpp"

namespace hostjit::test {
namespace {

using Floats = std::vector<float>;

constexpr int f32 = 0;
constexpr int f16 = 2;
constexpr int compute_f32 = 68;
constexpr int compute_tf32 = 77;
constexpr int blas_invalid_value = 7;
constexpr int blas_not_supported = 15;
constexpr float one = 1;
constexpr float zero = 0;

struct Blas : Bench {
  Blas() { cu("cublasCreate", &handle); }

  void* handle = nullptr;
  // [1 3 5; 2 4 6] and [1 0; 0 1; -1 -1], by columns.
  Address a = upload(Floats{1, 2, 3, 4, 5, 6});
  Address b = upload(Floats{1, 0, -1, 0, 1, -1});
  Address c = upload(Floats(9, 100));

  int gemm(int a_operation, int m, int n, int k, int lda, int ldb, int ldc,
           int compute = compute_f32, int type = f32) const {
    return cu_status("cublasGemmEx", handle, a_operation, 0, m, n, k, &one, a, type, lda, b, type,
                     ldb, &zero, c, type, ldc, compute, -1);
  }
};

TEST_CASE_FIXTURE(Blas, "products are column-major, and leave the gaps alone") {
  CHECK(gemm(0, 2, 2, 0, 2, 3, 3) == 0);
  CHECK(download<float>(c, 1) == Floats{100});
  CHECK(gemm(0, 2, 2, 3, 2, 3, 3) == 0);
  CHECK(download<float>(c, 6) == Floats{-4, -4, 100, -2, -2, 100});
  CHECK(gemm(1, 3, 1, 2, 2, 3, 3) == 0);
  CHECK(download<float>(c, 3) == Floats{1, 3, 5});
  const auto batched = [&](int result_stride) {
    return cu_status("cublasGemmStridedBatchedEx", handle, 0, 0, 2, 1, 1, &one, a, f32, 2, 2, b + 8,
                     f32, 1, 0, &one, c, f32, 2, result_stride, 2, compute_f32, -1);
  };
  CHECK(batched(2) == 0);
  CHECK(download<float>(c, 4) == Floats{0, 1, 2, -6});
  CHECK(batched(1) == blas_invalid_value);
}

TEST_CASE_FIXTURE(Blas, "a product's arguments are checked") {
  CHECK(gemm(0, 2, 1, 3, 2, 1, 2) == blas_invalid_value);
  CHECK(gemm(0, 0, 1, 3, 0, 3, 1) == blas_invalid_value);
  CHECK(gemm(0, 2, 2, 3, 2, 3, 2, compute_f32, 5) == blas_not_supported);
  CHECK(cu_status("cublasSetWorkspace", handle, c + 16, 4) == blas_invalid_value);
  void* stream = made_by("cuStreamCreate", 1);
  void* graph = nullptr;
  cu("cublasSetWorkspace", handle, c, 4);
  cu("cublasSetStream", handle, stream);
  cu("cuStreamBeginCapture", stream, 1);
  CHECK(gemm(0, 2, 2, 3, 2, 3, 2) == blas_not_supported);
  cu("cuStreamEndCapture", stream, &graph);
  CHECK(gemm(0, 2, 2, 3, 3, 3, 2) == 0);
  CHECK(cu_status("cuCtxSynchronize") == illegal_address);
  restart();
  c = a + 4;
  CHECK(gemm(0, 2, 2, 3, 2, 3, 2) == blas_invalid_value);
}

TEST_CASE_FIXTURE(Blas, "precision is lost wherever the caller allows it") {
  a = upload(Floats{1.0001F});
  gemm(0, 1, 1, 1, 1, 1, 1, compute_tf32);
  CHECK(download<float>(c, 1) == Floats{1});

  // 2048, and then 1 in each of two later partial sums.
  std::vector<std::uint16_t> terms(24);
  terms[0] = 0x6800;
  terms[8] = terms[16] = 0x3C00;
  a = upload(terms);
  b = upload(std::vector<std::uint16_t>(24, 0x3C00));
  gemm(0, 1, 1, 24, 1, 24, 1, compute_f32, f16);
  CHECK(download<std::uint16_t>(c, 1)[0] == 0x6800);
  cu("cublasSetMathMode", handle, 16);
  gemm(0, 1, 1, 24, 1, 24, 1, compute_f32, f16);
  CHECK(download<std::uint16_t>(c, 1)[0] == 0x6801);
}

TEST_CASE_FIXTURE(Blas, "cuBLASLt adds a bias to each row, then applies the tanh form of GELU") {
  void *lt = nullptr, *operation = nullptr, *preference = nullptr;
  void *a_layout = nullptr, *b_layout = nullptr, *c_layout = nullptr;
  cu("cublasLtCreate", &lt);
  cu("cublasLtMatmulDescCreate", &operation, compute_f32, f32);
  cu("cublasLtMatmulPreferenceCreate", &preference);
  cu("cublasLtMatrixLayoutCreate", &a_layout, f32, 2, 3, 2);
  cu("cublasLtMatrixLayoutCreate", &b_layout, f32, 3, 2, 3);
  cu("cublasLtMatrixLayoutCreate", &c_layout, f32, 2, 2, 2);
  std::array<std::uint64_t, 12> suggestion{};
  int found = 0;
  const auto ask = [&] {
    return cu_status("cublasLtMatmulAlgoGetHeuristic", lt, operation, a_layout, b_layout, c_layout,
                     c_layout, preference, 1, &suggestion, &found);
  };
  const auto multiply = [&](Address result) {
    return cu_status("cublasLtMatmul", lt, operation, &one, a, a_layout, b, b_layout, &zero, result,
                     c_layout, result, c_layout, &suggestion, nullptr, 0, nullptr);
  };
  const std::uint32_t gelu_and_bias = 36;
  const Address bias = upload(Floats{4, 5});
  CHECK(cu_status("cublasLtMatmulDescSetAttribute", operation, 8, &bias, 4) == blas_invalid_value);
  cu("cublasLtMatmulDescSetAttribute", operation, 7, &gelu_and_bias, 4);
  CHECK(ask() == blas_invalid_value);
  cu("cublasLtMatmulDescSetAttribute", operation, 8, &bias, 8);
  REQUIRE((ask() == 0 && found == 1));
  CHECK(multiply(c + 16) == blas_not_supported);
  CHECK(multiply(c) == 0);
  // PyTorch's gelu(approximate="tanh") of 0, 1, 2 and 3.
  const Floats expected{0, 0.841192F, 1.954598F, 2.996363F};
  for (std::size_t index = 0; index < expected.size(); ++index) {
    CHECK(download<float>(c, 4)[index] == doctest::Approx(expected[index]).epsilon(1e-6));
  }
  stand_in_set("heuristic", 1);
  CHECK((ask() == 0 && found == 0));
  stand_in_set("heuristic", 2);
  CHECK(ask() == blas_not_supported);
}

}  // namespace
}  // namespace hostjit::test
