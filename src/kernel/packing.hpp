// Lays constant matrices out in the order that a register tile reads them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "ir/function.hpp"

namespace hostjit::kernel {

class WeightPacker {
 public:
  using Weight = std::shared_ptr<const ir::Weight>;

  explicit WeightPacker(std::int64_t panel_bytes) : panel_bytes_(panel_bytes) {}

  // `weight` is an f32 or f64 matrix, [depth, columns] or, if `transposed`, [columns, depth]. The
  // result is [panels, depth, a panel's columns], with zeros past the last column. It is made once,
  // and outlives the packer.
  Weight pack(const Weight& weight, bool transposed);

 private:
  Tensor allocate(DType dtype, std::span<const std::int64_t, 3> shape);

  std::int64_t panel_bytes_;
  std::map<std::pair<Weight, bool>, Weight> packed_;
  std::size_t total_bytes_ = 0;
  std::shared_ptr<void> chunk_;
  std::span<std::byte> room_;  // what is left of it
};

}  // namespace hostjit::kernel
