// The planner's search for a single sample, where every offset is a number.
#pragma once

#include <optional>

#include "analysis/planner/problem.hpp"

namespace hostjit::analysis::planner {

// With fewer steps than this, the search would hardly finish one packing.
std::size_t least_steps_to_backtrack(const Timeline& timeline);

// An order lower than `height`, if a backtracking search finds one within the budget.
std::optional<StackingOrder> backtrack(const Timeline& timeline, const Sample& sample,
                                       std::int64_t height, Budget& budget);

}  // namespace hostjit::analysis::planner
