// Which accesses of a GPU kernel can move up to 16 bytes at once, and what must hold for that.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

// What the host checks before it takes a plan.
struct GpuConditions {
  std::vector<std::pair<const ir::Value*, std::int64_t>> aligned;  // data pointers, in bytes
  std::vector<std::pair<ir::Size, ir::Size>> at_most;

  // Leaves out what is proved. False if it can never hold.
  bool require(ir::Size left, ir::Size right);
  bool empty() const { return aligned.empty() && at_most.empty(); }
};

// The other accesses take their lanes one at a time.
struct GpuVectors {
  int lanes = 1;
  std::vector<bool> whole_loads = {};  // by node
  std::vector<bool> whole_stores = {};
};

struct GpuVectorChoice {
  GpuVectors vectors;
  GpuConditions conditions;
  // Whether ordinary sizes break the conditions, and not only an oddly placed argument.
  bool often_fails = false;
};

// The axis along which neighbouring threads, and the lanes of one thread, lie.
Axis vector_axis(const Kernel& kernel);

// One lane and no condition, if vectors would not help.
GpuVectorChoice choose_vectors(const Kernel& kernel, int max_lanes);

}  // namespace hostjit::kernel
