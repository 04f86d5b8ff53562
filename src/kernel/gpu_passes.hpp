// What a GPU thread does in each walk over its elements, and how many it can take at once.
#pragma once

#include <span>
#include <vector>

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

// Whether it is a reduction or a scan. One over no axis is not: it takes a single element.
bool walks_row(const Kernel& kernel, const Node& node);

struct GpuPasses {
  explicit GpuPasses(const Kernel& kernel);

  // The reductions of each walk but the last. A scan is listed as the sum of its operand, which is
  // needed only where blocks share a row.
  std::vector<std::vector<NodeId>> rounds;
  std::optional<NodeId> scan;
  std::vector<std::size_t> element_stores;  // those of the last walk
  std::vector<std::size_t> item_stores;     // those that cover no reduced axis
};

// The nodes that these reductions, or these stores, are given.
std::vector<NodeId> inputs_of_reductions(const Kernel& kernel, std::span<const NodeId> reductions);
std::vector<NodeId> inputs_of_stores(const Kernel& kernel, std::span<const std::size_t> stores);

// `roots` and all that they need, in order, short of reductions.
std::vector<NodeId> needed_by(const Kernel& kernel, std::span<const NodeId> roots);

// Whether a destination could be the very memory that the node loads.
bool may_be_overwritten(const Kernel& kernel, const Node& load);

// A power of two: the most elements that a thread should have in hand, for their values to fit in
// that many 32-bit registers and for the unrolled code to stay short.
int elements_in_hand(const Kernel& kernel, int registers);

}  // namespace hostjit::kernel
