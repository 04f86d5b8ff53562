// The packed layout of a matrix, on every processor. One dimension, of size N, is cut into panels,
// and the other has size K: [panels, K, columns of a panel], with zeros past N.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "hostjit/tensor.hpp"

namespace hostjit {

// Their sums fill a cache line.
constexpr std::int64_t panel_columns(DType dtype) { return dtype == DType::f64 ? 8 : 16; }

constexpr std::array<std::int64_t, 3> packed_shape(DType dtype, std::int64_t n, std::int64_t k) {
  return {(n - 1) / panel_columns(dtype) + 1, k, panel_columns(dtype)};
}

// Lays a model's panels side by side on huge pages, which spares a stream through them most of its
// TLB misses. They outlive it.
class PanelMemory {
 public:
  Tensor allocate(DType dtype, std::span<const std::int64_t> shape);

 private:
  std::size_t total_bytes_ = 0;
  std::shared_ptr<void> chunk_;
  std::span<std::byte> room_;  // what is left of it
};

// The matrix is row-major, of floats, and has elements.
Tensor pack(const Tensor& matrix, int dim, PanelMemory& memory);
void unpack(const Tensor& panels, int dim, const Tensor& matrix);

}  // namespace hostjit
