#include "analysis/offsets.hpp"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "analysis/planner/problem.hpp"
#include "analysis/planner/skyline.hpp"

namespace hostjit::analysis {
namespace {

using planner::Sample;
using planner::Timeline;
using Supports = std::vector<std::vector<std::size_t>>;

std::vector<std::int64_t> stack(const Supports& below, const SizeSample& sizes,
                                const StackingOrder& order) {
  std::vector<std::int64_t> result(order.size());
  for (const std::size_t buffer : order) {
    for (const std::size_t support : below[buffer]) {
      result[buffer] =
          std::max(result[buffer], planner::add_bytes(result[support], sizes[support]));
    }
  }
  return result;
}

std::int64_t peak(const Timeline& timeline, const SizeSample& sizes) {
  return timeline.sections == 0 ? 0 : std::ranges::max(timeline.loads(sizes));
}

// The samples that tell orders apart: neither empty nor repeated.
std::vector<Sample> distinct_samples(const Timeline& timeline,
                                     std::span<const SizeSample> samples) {
  std::vector<Sample> result;
  for (const SizeSample& sizes : samples) {
    const std::int64_t bound = peak(timeline, sizes);
    if (bound > 0 && std::ranges::find(result, sizes, &Sample::sizes) == result.end()) {
      result.push_back({sizes, bound});
    }
  }
  return result;
}

// The best of the orders offered so far.
class BestPlan {
 public:
  BestPlan(std::span<const Lifetime> lifetimes, std::span<const Sample> samples)
      : lifetimes_(lifetimes), samples_(samples) {}

  void offer(StackingOrder order) {
    const Supports below = supports(lifetimes_, order);
    double excess = 0;
    std::int64_t height = 0;
    for (const auto& [sizes, bound] : samples_) {
      const std::vector<std::int64_t> places = stack(below, sizes, order);
      height = 0;
      for (const std::size_t buffer : order) {
        height = std::max(height, planner::add_bytes(places[buffer], sizes[buffer]));
      }
      excess = std::max(excess, static_cast<double>(height - bound) / static_cast<double>(bound));
    }
    if (excess < excess_) {
      excess_ = excess;
      height_ = height;
      order_ = std::move(order);
    }
  }

  bool meets_bound() const { return excess_ == 0; }
  const StackingOrder& order() const { return order_; }
  // In the last sample.
  std::int64_t height() const { return height_; }

 private:
  std::span<const Lifetime> lifetimes_;
  std::span<const Sample> samples_;
  StackingOrder order_;
  double excess_ = std::numeric_limits<double>::infinity();
  std::int64_t height_ = 0;
};

// Long lives go to the bottom, where they split no free space; among equals, large buffers do.
StackingOrder longest_first(const Timeline& timeline, const SizeSample& sizes) {
  return planner::sorted_by(sizes.size(), [&](std::size_t buffer) {
    return std::pair(timeline.sections - timeline.spans[buffer].length(), -sizes[buffer]);
  });
}

}  // namespace

StackingOrder plan_order(std::span<const Lifetime> lifetimes, std::span<const SizeSample> samples,
                         [[maybe_unused]] std::int64_t step_budget) {
  const Timeline timeline(lifetimes);
  std::vector<Sample> distinct = distinct_samples(timeline, samples);
  if (lifetimes.empty()) {
    return {};
  }
  if (distinct.empty()) {
    // Nothing is known of the sizes, so take them to be equal.
    SizeSample ones(lifetimes.size(), 1);
    distinct.push_back({ones, peak(timeline, ones)});
  }
  BestPlan best(lifetimes, distinct);
  const SizeSample& sizes = distinct.front().sizes;
  best.offer(planner::stack_on_skyline(timeline, sizes, longest_first(timeline, sizes)));
  return best.order();
}

Supports supports(std::span<const Lifetime> lifetimes, const StackingOrder& order) {
  // The topmost buffer from each time until the next entry's.
  std::map<std::int64_t, std::optional<std::size_t>> topmost{
      {std::numeric_limits<std::int64_t>::min(), std::nullopt}};
  const auto cut_at = [&](std::int64_t time) {
    const auto next = topmost.upper_bound(time);
    return topmost.try_emplace(next, time, std::prev(next)->second);
  };
  Supports result(lifetimes.size());
  for (const std::size_t buffer : order) {
    const auto first = cut_at(lifetimes[buffer].begin);
    const auto last = cut_at(lifetimes[buffer].end);
    std::vector<std::size_t>& below = result[buffer];
    for (auto entry = first; entry != last; ++entry) {
      if (const std::optional<std::size_t> support = entry->second) {
        below.push_back(*support);
      }
    }
    std::ranges::sort(below);
    below.erase(std::unique(below.begin(), below.end()), below.end());
    first->second = buffer;
    topmost.erase(std::next(first), last);
  }
  return result;
}

std::vector<std::int64_t> offsets(std::span<const Lifetime> lifetimes, const SizeSample& sizes,
                                  const StackingOrder& order) {
  return stack(supports(lifetimes, order), sizes, order);
}

std::int64_t lower_bound(std::span<const Lifetime> lifetimes, const SizeSample& sizes) {
  return peak(Timeline(lifetimes), sizes);
}

}  // namespace hostjit::analysis
