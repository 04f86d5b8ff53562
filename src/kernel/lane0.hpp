// The lane-0 region of the kernel IR: work that one thread does for its warp or its team.
//
// All the threads put the arguments into shared memory. After a barrier, lane 0 runs the steps,
// which read the arguments there and keep what they make to themselves; last of all it puts the
// results into shared memory. After another barrier, all the threads read those. So no argument is
// live beside a result, and the planner gives them the same bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernel/gpu_shared.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::kernel {

// Row-major.
struct Lane0Buffer {
  enum class Role : std::uint8_t { argument, result, temporary };

  Role role;
  DType dtype;
  std::vector<std::int64_t> shape;
  const ir::Value* tensor;  // by which the steps name it

  std::int64_t element_count() const;
  std::int64_t bytes() const { return element_count() * size_of(dtype); }
};

struct Lane0Region {
  std::vector<Lane0Buffer> buffers;
  std::vector<const ir::Value*> scalars;  // that the steps name, beside literals
  std::vector<Kernel> steps;              // their sizes are constants
  std::shared_ptr<const void> owner;      // of the tensors

  // The positions of the buffers with that role.
  std::vector<std::size_t> with_role(Lane0Buffer::Role role) const;
  std::size_t buffer_of(const ir::Value* tensor) const;
};

// For one warp or team. Offsets are by buffer; a temporary takes no bytes.
SharedPlan plan_shared(const Lane0Region& region);

// The buffers with their offsets, then the steps node by node. Regions with equal text have equal
// code.
std::string to_string(const Lane0Region& region);

// A `lane0` operation that has destinations. Each warp takes a row at a time.
struct Lane0Kernel {
  // The program's tensor for an argument or a result.
  struct Transfer {
    std::size_t buffer;
    const ir::Value* tensor;
  };

  Lane0Region region;
  std::vector<Transfer> transfers;
  std::vector<Argument> scalars;  // for each of the region's
  // With rows, the buffers have the first size 1. Without, there is one row.
  bool has_rows = false;
  ir::Size rows = 1;
  int warps = 1;  // of a block
  ir::Size blocks = 1;
};

// Fails at the operation's place if the region is too large for a GPU.
Lane0Kernel lower_lane0(const ir::Function& function, const ir::Operation& operation);

// One reduction whose partial results are to be combined. `argmax` has two buffers on each side:
// the greatest value, and its position.
struct Partials {
  Reduction reduction;
  DType dtype;
};

// The tail of a block's reductions: from a partial result for each warp to the team's.
Lane0Region reduction_tail(std::span<const Partials> reductions, std::int64_t warps);
// From each warp's total to their running sums.
Lane0Region serial_scan(DType dtype, std::int64_t warps);

}  // namespace hostjit::kernel
