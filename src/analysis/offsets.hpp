// The offset planner: gives buffers with known lifetimes places in one block of memory, so that
// those live together share no bytes and the block is low. It knows nothing of the IR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace hostjit::analysis {

// Live during [begin, end), which is not empty.
struct Lifetime {
  std::int64_t begin;
  std::int64_t end;
};

// The size of each buffer, under one assignment of the symbols. A size may be zero. The functions
// below throw `Error` where a stack of buffers would pass 2^63 bytes.
using SizeSample = std::vector<std::int64_t>;

// A plan is an order of the buffers, bottom first: each lies right above the highest of the earlier
// ones that it is live together with. Any order is a valid plan for any sizes.
using StackingOrder = std::vector<std::size_t>;

// Step budgets: some tens of milliseconds at worst, and some tenths of a second. Either is cut down
// for few buffers, which have few orders to try.
inline constexpr std::int64_t ordinary_step_budget = 6'000'000;
inline constexpr std::int64_t thorough_step_budget = 120'000'000;

// An order whose height is close to the lower bound in every sample: it minimises the worst ratio.
// It searches only while the plan is above the bound, for at most `step_budget` steps of a few
// nanoseconds each. Steps left over go to the sizes halfway between neighbouring samples, for which
// the samples themselves may lose half a percent: list them from small to large. Equal input gives
// equal output.
StackingOrder plan_order(std::span<const Lifetime> lifetimes, std::span<const SizeSample> samples,
                         std::int64_t step_budget);

// For each buffer, the earlier ones in `order` that it rests on directly: at some time in its life
// they are the topmost. There are O(n) such pairs, and the rest follows by transitivity.
std::vector<std::vector<std::size_t>> supports(std::span<const Lifetime> lifetimes,
                                               const StackingOrder& order);

std::vector<std::int64_t> offsets(std::span<const Lifetime> lifetimes, const SizeSample& sizes,
                                  const StackingOrder& order);

// The most bytes live at once, which no plan can beat.
std::int64_t lower_bound(std::span<const Lifetime> lifetimes, const SizeSample& sizes);

}  // namespace hostjit::analysis
