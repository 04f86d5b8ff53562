// Matmuls that cuBLAS can do as they are, and the handles that do them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "runtime/cuda/cublas.hpp"
#include "runtime/cuda/gpu.hpp"

namespace hostjit::runtime::cuda {

// C = op(A) op(B) for each of a batch, in column-major order. No size is zero.
struct Gemm {
  // All but the addresses.
  struct Shape {
    DType dtype = DType::f32;
    bool tf32 = false;
    std::uint8_t epilogue = 0;  // `Epilogue` bits; only without a batch
    std::array<bool, 2> transposed = {};
    int m = 0;
    int n = 0;
    int k = 0;
    int count = 1;
    std::array<int, 3> leading = {};
    std::array<std::int64_t, 3> batch_strides = {};

    friend auto operator<=>(const Shape&, const Shape&) = default;
  };

  Shape shape;
  std::array<void*, 3> matrices = {};
  void* bias = nullptr;

  friend bool operator==(const Gemm&, const Gemm&) = default;
};

constexpr std::int64_t element_bytes(DType float_type) {
  return float_type == DType::f64 ? 8 : float_type == DType::f32 ? 4 : 2;
}

// For one caller at a time, within a `Gpu::Scope`. Its matmuls must not overlap in time, since
// they share a workspace.
class Blas {
 public:
  explicit Blas(Gpu& gpu);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Whether cuBLASLt has a kernel for a matmul with its epilogue. One that its heuristic offers
  // may still be refused, so it is first tried where the caller can do without.
  enum class Support : std::uint8_t { none, untried, proved };
  Support support_for(const Gemm& gemm);
  bool try_first(const Gemm& gemm, Stream stream);
  void multiply(const Gemm& gemm, Stream stream);
  // For when the last stream is about to be destroyed, after which its handle may name another.
  void forget_stream() { stream_.reset(); }

 private:
  struct Plan {
    Owned matmul;
    std::array<Owned, 3> layouts;
    Heuristic found = {};
    Support support = Support::none;
  };
  using Alignments = std::array<std::uint32_t, 4>;  // of A, B, C and the bias

  template <typename... Parameters, typename... Arguments>
  Owned make(const Function<Handle*, Parameters...>& create, const Function<Handle>& destroy,
             Arguments... arguments) const;
  Plan& plan_for(const Gemm& gemm);
  Plan make_plan(const Gemm& gemm, const Alignments& alignments) const;
  int multiply_by_plan(const Gemm& gemm, Stream stream);
  void multiply_plainly(const Gemm& gemm, Stream stream);

  Gpu& gpu_;
  std::size_t workspace_bytes_;
  std::shared_ptr<void> workspace_;
  Owned handle_;
  Owned lt_handle_;
  std::optional<Stream> stream_;  // the one that `handle_` is set to
  std::map<std::pair<Gemm::Shape, Alignments>, Plan> plans_;
};

}  // namespace hostjit::runtime::cuda
