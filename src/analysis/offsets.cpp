#include "analysis/offsets.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "analysis/planner/backtrack.hpp"
#include "analysis/planner/problem.hpp"
#include "analysis/planner/reinsert.hpp"
#include "analysis/planner/skyline.hpp"

namespace hostjit::analysis {
namespace {

using planner::Sample;
using planner::Timeline;
using Supports = std::vector<std::vector<std::size_t>>;

constexpr std::int64_t buffers_for_full_budget = 100;
// Samples are blended with those up to this many places further on in the list.
constexpr std::size_t farthest_blend = 2;
constexpr double blend_allowance = 0.005;
constexpr std::size_t short_span = 16;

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

std::vector<std::int64_t> heights_by_support(const Supports& below, std::span<const Sample> samples,
                                             const StackingOrder& order) {
  std::vector<std::int64_t> result;
  for (const Sample& sample : samples) {
    std::vector<std::int64_t> tops = stack(below, sample.sizes, order);
    std::ranges::transform(tops, sample.sizes, tops.begin(), planner::add_bytes);
    result.push_back(std::ranges::max(tops));
  }
  return result;
}

// Linear in the spans' total length, and where they are short much quicker than finding supports.
std::vector<std::int64_t> heights_by_section(const Timeline& timeline,
                                             std::span<const Sample> samples,
                                             const StackingOrder& order) {
  std::vector<std::int64_t> result;
  for (const Sample& sample : samples) {
    std::vector<std::int64_t> tops(timeline.sections);
    for (const std::size_t buffer : order) {
      const planner::Span span = timeline.spans[buffer];
      const std::span covered = std::span(tops).subspan(span.begin, span.length());
      std::ranges::fill(covered,
                        planner::add_bytes(std::ranges::max(covered), sample.sizes[buffer]));
    }
    result.push_back(std::ranges::max(tops));
  }
  return result;
}

bool has_short_spans(const Timeline& timeline) {
  std::size_t total = 0;
  for (const planner::Span& span : timeline.spans) {
    total += span.length();
  }
  return total <= short_span * timeline.spans.size();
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

// The peak moves from one part of a program to another between samples, and a plan fitted to both
// ends can be poor just there. Each blend weighs two samples equally, relative to their bounds.
std::vector<Sample> with_blends(const Timeline& timeline, const std::vector<Sample>& samples) {
  const auto half = [](const Sample& sample, std::size_t buffer) {
    const double share =
        static_cast<double>(sample.sizes[buffer]) / static_cast<double>(sample.bound);
    return static_cast<std::int64_t>(std::ceil(share * 0x1p30));
  };
  std::vector<Sample> result = samples;
  for (std::size_t distance = 1; distance <= farthest_blend; ++distance) {
    for (std::size_t first = 0; first + distance < samples.size(); ++first) {
      SizeSample sizes(timeline.spans.size());
      for (std::size_t buffer = 0; buffer < sizes.size(); ++buffer) {
        sizes[buffer] = half(samples[first], buffer) + half(samples[first + distance], buffer);
      }
      const std::int64_t bound = peak(timeline, sizes);
      result.push_back({std::move(sizes), bound});
    }
  }
  return result;
}

// Few buffers have few orders worth trying.
std::int64_t scaled_budget(std::int64_t steps, std::size_t buffers) {
  constexpr std::int64_t full = buffers_for_full_budget;
  const auto count = static_cast<std::int64_t>(buffers);
  return count >= full ? steps : steps / (full * full) * count * count;
}

class Planner {
 public:
  Planner(std::span<const Lifetime> lifetimes, std::span<const SizeSample> samples)
      : lifetimes_(lifetimes),
        timeline_(lifetimes),
        samples_(distinct_samples(timeline_, samples)) {
    if (samples_.empty()) {
      // Nothing is known of the sizes, so take them to be equal.
      const SizeSample ones(lifetimes.size(), 1);
      samples_.push_back({ones, peak(timeline_, ones)});
    }
  }

  StackingOrder plan(std::int64_t steps) {
    start();
    if (samples_.size() == 1) {
      planner::Budget budget(steps);
      search(budget);
    } else {
      planner::Budget budget(steps - steps / 4);
      search(budget);
      budget.add(steps / 4);
      search_between_samples(budget);
    }
    return best_.order;
  }

 private:
  struct Plan {
    StackingOrder order;
    double excess = std::numeric_limits<double>::infinity();  // The worst of height / bound - 1.
    std::int64_t height = 0;                                  // In the last sample.
  };

  Plan measure(StackingOrder order) const {
    const std::vector<std::int64_t> heights =
        has_short_spans(timeline_)
            ? heights_by_section(timeline_, samples_, order)
            : heights_by_support(supports(lifetimes_, order), samples_, order);
    double excess = 0;
    for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
      const std::int64_t bound = samples_[sample].bound;
      excess = std::max(excess,
                        static_cast<double>(heights[sample] - bound) / static_cast<double>(bound));
    }
    return {std::move(order), excess, heights.back()};
  }

  void offer(std::optional<StackingOrder> order, double allowance = 0) {
    if (!order || *order == best_.order) {
      return;
    }
    if (Plan plan = measure(std::move(*order)); plan.excess < best_.excess + allowance) {
      best_ = std::move(plan);
    }
  }

  template <typename Key>
  void offer_skyline(const Key& preference) {
    const SizeSample& sizes = samples_.back().sizes;
    offer(
        planner::stack_on_skyline(timeline_, sizes, planner::sorted_by(sizes.size(), preference)));
  }

  // Earliest first suits chains; longest first suits nested and tangled lives.
  void start() {
    const std::vector<planner::Span>& spans = timeline_.spans;
    offer_skyline([&](std::size_t buffer) {
      return std::pair(spans[buffer].begin, timeline_.sections - spans[buffer].end);
    });
    if (best_.excess > 0) {
      offer_skyline([&](std::size_t buffer) {
        return std::pair(timeline_.sections - spans[buffer].length(),
                         -samples_.back().sizes[buffer]);
      });
    }
  }

  void search(planner::Budget& budget) {
    if (best_.excess == 0) {
      return;
    }
    if (samples_.size() == 1 && budget.affords(planner::least_steps_to_backtrack(timeline_))) {
      offer(planner::backtrack(timeline_, samples_.front(), best_.height, budget));
    } else {
      offer(planner::reinsert(timeline_, samples_, best_.order, budget));
    }
  }

  void search_between_samples(planner::Budget& budget) {
    const std::size_t steps_to_blend = 8 * farthest_blend * samples_.size() * lifetimes_.size();
    if (budget.affords(steps_to_blend)) {
      budget.spend(steps_to_blend);
      offer(planner::reinsert(timeline_, with_blends(timeline_, samples_), best_.order, budget),
            blend_allowance);
    }
  }

  std::span<const Lifetime> lifetimes_;
  Timeline timeline_;
  std::vector<Sample> samples_;
  Plan best_;
};

}  // namespace

StackingOrder plan_order(std::span<const Lifetime> lifetimes, std::span<const SizeSample> samples,
                         std::int64_t step_budget) {
  if (lifetimes.empty()) {
    return {};
  }
  return Planner(lifetimes, samples).plan(scaled_budget(step_budget, lifetimes.size()));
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
