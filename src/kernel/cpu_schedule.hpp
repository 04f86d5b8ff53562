// How a CPU walks a kernel's axes: which one runs along the vector lanes, what each pass over the
// reduced axes does, and how the work is cut into items for threads.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

struct CpuTarget {
  std::int64_t vector_bytes = 16;
  // The smallest element that has masked loads and stores; more than 8 if none has.
  std::int64_t least_masked_bytes = 16;
  bool converts_f16 = false;
};

// A node that is parked in a destination between passes, rather than computed again.
struct Stash {
  NodeId node;
  std::size_t store;
};

// One walk over the reduced axes.
struct Pass {
  std::optional<Stash> reload;
  std::vector<NodeId> nodes;  // what it needs, in order, short of reductions and of `reload`
  std::vector<NodeId> reductions;
  std::optional<Stash> stash;
  std::vector<const Access*> prefetches;  // the kernel's accesses whose next row it asks for
  // Only the last pass stores results, so a destination may be the memory of an operand.
  std::vector<std::size_t> stores;
};

inline constexpr std::int64_t max_chunks = 64;

// If the vector axis is kept, an item is one vector of it; otherwise, one point of the kept axes
// or, if they have only one, a chunk of the reduced axes. The items of a matmul are its elements.
struct CpuSchedule {
  Axis vector_axis = 0;
  std::int64_t lanes = 1;
  bool has_tail = false;  // the last vector may be partial
  bool sums_in_f64 = false;
  std::vector<Pass> passes;
  std::vector<std::size_t> final_stores;  // those that cover no reduced axis
  std::int64_t chunk_size = 0;  // the fewest elements that make a chunk; zero if there are none
  // For the chunks' states. They follow the arguments, and the first starts as zero.
  std::int64_t scratch_words = 0;
  ir::Size items;
  ir::Size work_per_item;
};

CpuSchedule schedule_for_cpu(const Kernel& kernel, const CpuTarget& target);

}  // namespace hostjit::kernel
