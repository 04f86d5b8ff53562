// Places buffers of symbolic size in one arena. Which lies above which is fixed here, from trial
// values of the symbols; each offset is then a maximum of sums, and right for every value.
#pragma once

#include <span>
#include <vector>

#include "analysis/offsets.hpp"
#include "ir/size.hpp"

namespace hostjit::analysis {

struct ArenaBuffer {
  Lifetime lifetime;
  ir::Size bytes;  // a polynomial whose factors are never negative
};

std::vector<ir::Size> plan_arena(std::span<const ArenaBuffer> buffers);

// Whether, at several values of the symbols, no two buffers that are live together share a byte.
bool is_sound_plan(std::span<const ArenaBuffer> buffers, std::span<const ir::Size> offsets);

}  // namespace hostjit::analysis
