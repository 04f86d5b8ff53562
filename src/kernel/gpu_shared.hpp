// The shared memory of a GPU block, laid out by the offset planner.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/offsets.hpp"

namespace hostjit::kernel {

// What a block may declare without asking the driver for more.
inline constexpr std::int64_t max_shared_bytes = std::int64_t{48} << 10;
inline constexpr std::int64_t shared_alignment = 16;

struct SharedPlan {
  std::vector<std::int64_t> offsets;  // multiples of `shared_alignment`, as is `bytes`
  std::int64_t bytes = 0;
};

// Time is counted in the barriers that the threads have passed.
SharedPlan plan_shared(std::span<const analysis::Lifetime> lifetimes, analysis::SizeSample bytes);
// For buffers that are all live together.
SharedPlan plan_shared(const analysis::SizeSample& bytes);

}  // namespace hostjit::kernel
