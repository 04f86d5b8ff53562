// The parts of cuBLAS and cuBLASLt that hostjit uses; see driver.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/cuda/driver.hpp"

namespace hostjit::runtime::cuda {

inline constexpr int status_not_supported = 15;
inline constexpr int type_f32 = 0;
inline constexpr int type_f64 = 1;
inline constexpr int type_f16 = 2;
inline constexpr int type_bf16 = 14;
inline constexpr int compute_f32 = 68;
inline constexpr int compute_f64 = 70;
inline constexpr int compute_tf32 = 77;
inline constexpr int default_algorithm = -1;
inline constexpr int math_with_wide_sums = 16;

inline constexpr int matmul_transposes_a = 3;
inline constexpr int matmul_transposes_b = 4;
inline constexpr int matmul_epilogue = 7;
inline constexpr int matmul_bias = 8;
inline constexpr std::uint32_t epilogue_bias = 4;
inline constexpr std::uint32_t epilogue_gelu = 32;
inline constexpr int preference_workspace_bytes = 1;
inline constexpr int preference_reduction_schemes = 3;
inline constexpr int preference_alignment_of_a = 5;  // those of B, C and D follow
inline constexpr std::uint32_t reduce_in_compute_type = 2;

struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

struct Cublas {
  using Size = std::size_t;
  using In = const void*;

  const Library& plain;
  const Library& lt;

  Function<Handle*> create{plain, "cublasCreate_v2"};
  Function<Handle> destroy{plain, "cublasDestroy_v2"};
  Function<Handle, Handle> set_stream{plain, "cublasSetStream_v2"};
  Function<Handle, void*, Size> set_workspace{plain, "cublasSetWorkspace_v2"};
  Function<Handle, int> set_math_mode{plain, "cublasSetMathMode"};
  Function<Handle, int, int, int, int, int, In, In, int, int, In, int, int, In, void*, int, int,
           int, int>
      gemm{plain, "cublasGemmEx"};
  Function<Handle, int, int, int, int, int, In, In, int, int, long long, In, int, int, long long,
           In, void*, int, int, long long, int, int, int>
      batched_gemm{plain, "cublasGemmStridedBatchedEx"};

  Function<Handle*> create_lt{lt, "cublasLtCreate"};
  Function<Handle> destroy_lt{lt, "cublasLtDestroy"};
  Function<Handle*, int, int> create_matmul{lt, "cublasLtMatmulDescCreate"};
  Function<Handle> destroy_matmul{lt, "cublasLtMatmulDescDestroy"};
  Function<Handle, int, In, Size> set_matmul{lt, "cublasLtMatmulDescSetAttribute"};
  Function<Handle*, int, std::uint64_t, std::uint64_t, std::int64_t> create_layout{
      lt, "cublasLtMatrixLayoutCreate"};
  Function<Handle> destroy_layout{lt, "cublasLtMatrixLayoutDestroy"};
  Function<Handle*> create_preference{lt, "cublasLtMatmulPreferenceCreate"};
  Function<Handle> destroy_preference{lt, "cublasLtMatmulPreferenceDestroy"};
  Function<Handle, int, In, Size> set_preference{lt, "cublasLtMatmulPreferenceSetAttribute"};
  Function<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*> heuristic{
      lt, "cublasLtMatmulAlgoGetHeuristic"};
  Function<Handle, Handle, In, In, Handle, In, Handle, In, In, Handle, void*, Handle, In, void*,
           Size, Handle>
      matmul{lt, "cublasLtMatmul"};
};

// Opens the libraries on first use. Throws an `Error` that says where it looked.
const Cublas& cublas();

}  // namespace hostjit::runtime::cuda
