// The planner's first heuristic, which does not search.
#pragma once

#include "analysis/planner/problem.hpp"

namespace hostjit::analysis::planner {

// Builds from the bottom up. The lowest stretch of the skyline takes the first buffer in
// `preference` whose life lies within it; if there is none, it is filled up to its lower neighbour.
StackingOrder stack_on_skyline(const Timeline& timeline, const SizeSample& sizes,
                               const StackingOrder& preference);

}  // namespace hostjit::analysis::planner
