// Lays constant matrices out in the order that a register tile reads them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

class WeightPacker {
 public:
  using Weight = std::shared_ptr<const ir::Weight>;

  explicit WeightPacker(std::int64_t panel_bytes) : panel_bytes_(panel_bytes) {}

  // A panel has as many columns as `panel_bytes` has sums.
  ir::Packing packing_of(const ir::Weight& weight, bool transposed) const;
  // The weight's panels, as a weight. They outlive the packer.
  Weight pack(const Weight& weight, bool transposed);

  // Lets the kernel look rows up in the panels of a table that `function` also multiplies by, as a
  // language model does, so that the table is held once. Gives those tables.
  ir::Values read_tied_tables(const ir::Function& function, Kernel& kernel);

 private:
  Tensor allocate(DType dtype, std::span<const std::int64_t, 3> shape);
  bool is_multiplied_by(const ir::Function& function, const Weight& table);

  std::int64_t panel_bytes_;
  std::map<std::pair<Weight, bool>, Weight> packed_;
  std::map<Weight, bool> multiplied_;
  std::size_t total_bytes_ = 0;
  std::shared_ptr<void> chunk_;
  std::span<std::byte> room_;  // what is left of it
};

}  // namespace hostjit::kernel
