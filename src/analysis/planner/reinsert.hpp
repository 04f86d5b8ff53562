// The planner's local search, which weighs every sample at once.
#pragma once

#include <optional>

#include "analysis/planner/problem.hpp"

namespace hostjit::analysis::planner {

// The best order met while moving single buffers up and down from `start`. Nothing, if the budget
// does not even cover the pairs of buffers that are live together.
std::optional<StackingOrder> reinsert(const Timeline& timeline, std::span<const Sample> samples,
                                      StackingOrder start, Budget& budget);

}  // namespace hostjit::analysis::planner
