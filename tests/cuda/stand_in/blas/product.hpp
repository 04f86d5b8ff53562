// A column-major matrix product, D = activation(alpha op(A) op(B) + beta C + bias), as cuBLAS and
// cuBLASLt both describe it, and the boundary of their calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "driver/machine.hpp"

namespace stand_in {

enum class BlasStatus : int {
  success = 0,
  not_initialized = 1,
  alloc_failed = 3,
  invalid_value = 7,
  execution_failed = 13,
  internal_error = 14,
  not_supported = 15,
};

BlasStatus enter_blas(std::string_view function, const std::function<void()>& body);

// `cudaDataType`.
enum class DataType : int { f32 = 0, f64 = 1, f16 = 2, bf16 = 14 };

// `cublasComputeType_t`.
enum class ComputeType : int {
  f32 = 68,
  f32_pedantic = 69,
  f64 = 70,
  f64_pedantic = 71,
  tf32 = 77
};

// As it is stored.
struct Matrix {
  Address address = 0;
  DataType type = DataType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;
  bool is_transposed = false;

  friend bool operator==(const Matrix&, const Matrix&) = default;
};

enum class Activation : std::uint8_t { none, relu, gelu };

struct Product {
  Matrix a, b, c, d;
  std::int64_t batches = 1;
  ComputeType compute = ComputeType::f32;
  double alpha = 1;
  double beta = 0;
  Address bias = 0;
  Activation activation = Activation::none;
  // Whether partial sums may be rounded to the result's type. Here they then always are.
  bool may_reduce_in_result_type = false;
  Address workspace = 0;
  std::size_t workspace_bytes = 0;

  friend bool operator==(const Product&, const Product&) = default;
};

// From `cublasOperation_t`.
bool is_transposing(int operation);
// Reads `alpha` or `beta`.
double scale_at(const void* scale, ComputeType compute);
// The rules that do not depend on addresses.
void check_shapes(const Product& product);
// Checks all, and queues it.
void submit_product(Stream& stream, const Product& product);

}  // namespace stand_in
