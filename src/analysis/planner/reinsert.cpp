// The height of a plan is its longest chain of buffers, each resting on the last. The search knows
// for each buffer the longest chain below it and above it, so it can price every other level for
// that buffer at once. It moves only the buffers on chains that are too long, and their neighbours:
// effort goes to the worst stretch of time, and a stretch once mended is left alone.
#include "analysis/planner/reinsert.hpp"

#include <array>
#include <limits>
#include <queue>
#include <ranges>
#include <utility>

#include "analysis/planner/heights.hpp"

namespace hostjit::analysis::planner {
namespace {

// Heights are sums of floats, so one this close to the bound is taken to meet it.
constexpr float at_bound = 1.00001F;
// How much lower each plan must be than the last.
constexpr float target_step = 0.002F;
// Moves are noisy, to get out of local minima, and favour the levels that meet the target.
constexpr float level_noise = 0.15F;
constexpr float miss_penalty = 0.02F;
constexpr float neighbour_share = 0.3F;
// Keeps levels distinct: a gap shrinks at each move into it.
constexpr double least_gap = 1e-6;

enum Side : std::uint8_t { below, above };
constexpr std::array sides{below, above};
constexpr Side opposite(Side side) { return side == below ? above : below; }

constexpr float squared(float value) { return value * value; }

// For each buffer, how many others it is live together with.
std::vector<std::size_t> degrees(const Timeline& timeline) {
  std::vector<std::size_t> begun(timeline.sections + 1);
  std::vector<std::size_t> ended(timeline.sections + 1);
  for (const Span& span : timeline.spans) {
    ++begun[span.begin + 1];
    ++ended[span.end];
  }
  std::partial_sum(begun.begin(), begun.end(), begun.begin());
  std::partial_sum(ended.begin(), ended.end(), ended.begin());
  std::vector<std::size_t> result;
  result.reserve(timeline.spans.size());
  for (const Span& span : timeline.spans) {
    result.push_back(begun[span.end] - ended[span.begin] - 1);
  }
  return result;
}

// A buffer that meets far more than most do, such as a mask read by every layer, would carry each
// move to the whole program. Those with more neighbours than this stay at the bottom.
std::size_t most_neighbours_to_move(std::vector<std::size_t> degree) {
  const auto median = degree.begin() + std::ssize(degree) / 2;
  std::ranges::nth_element(degree, median);
  return 32 + 4 * *median;
}

class Search {
 public:
  // The first `pinned` buffers of `start` stay where they are.
  Search(const Timeline& timeline, std::span<const Sample> samples, const StackingOrder& start,
         std::size_t pinned, Budget& budget)
      : nodes_(start.size()),
        size_(start.size(), samples.size()),
        floor_(size_),
        chain_{size_, size_},
        scratch_(size_),
        budget_(budget) {
    for (std::size_t sample = 0; sample < samples.size(); ++sample) {
      const auto& [sizes, bound] = samples[sample];
      for (std::size_t buffer = 0; buffer < sizes.size(); ++buffer) {
        size_.set(buffer, sample, static_cast<float>(sizes[buffer]) / static_cast<float>(bound));
      }
    }
    number_levels(start);
    connect(timeline);
    for (const std::size_t buffer : start) {
      measure(buffer, below);
    }
    for (const std::size_t buffer : std::span(start).first(pinned)) {
      pin(buffer);
    }
    for (const std::size_t buffer : std::views::reverse(start)) {
      measure(buffer, above);
    }
  }

  StackingOrder run() {
    StackingOrder best = order();
    bool improvable = lower_target();
    while (improvable && !budget_.spent()) {
      if (const std::optional<std::size_t> buffer = pick()) {
        move(*buffer);
      } else {
        best = order();
        improvable = lower_target();
      }
    }
    return best;
  }

 private:
  struct Node {
    std::array<std::vector<std::size_t>, 2> neighbours;  // By side.
    double level = 0;                                    // Sorts the buffers into the order.
    bool pinned = false;
    bool queued = false;
    bool suspect = false;
  };

  void number_levels(const StackingOrder& order) {
    for (std::size_t place = 0; place < order.size(); ++place) {
      nodes_[order[place]].level = static_cast<double>(place);
    }
  }

  StackingOrder order() {
    budget_.spend(16 * nodes_.size());
    return sorted_by(nodes_.size(), [&](std::size_t buffer) {
      return std::pair(!nodes_[buffer].pinned, nodes_[buffer].level);
    });
  }

  void link(std::size_t buffer, Side side, std::size_t other) {
    nodes_[buffer].neighbours[side].push_back(other);
    nodes_[other].neighbours[opposite(side)].push_back(buffer);
  }

  void connect(const Timeline& timeline) {
    const std::vector<Span>& spans = timeline.spans;
    const auto by_begin = sorted_by(spans.size(), [&](std::size_t i) { return spans[i].begin; });
    for (auto first = by_begin.begin(); first != by_begin.end(); ++first) {
      for (auto other = first + 1;
           other != by_begin.end() && spans[*other].begin < spans[*first].end; ++other) {
        link(*first, nodes_[*other].level < nodes_[*first].level ? below : above, *other);
      }
    }
  }

  // Takes the buffer out of its neighbours' lists, but not them out of its own.
  void unlink(std::size_t buffer) {
    for (const Side side : sides) {
      for (const std::size_t other : nodes_[buffer].neighbours[side]) {
        budget_.spend(2 + nodes_[other].neighbours[opposite(side)].size() / 4);
        std::erase(nodes_[other].neighbours[opposite(side)], buffer);
      }
    }
  }

  void pin(std::size_t buffer) {
    for (const std::size_t other : nodes_[buffer].neighbours[above]) {
      raise(floor_[other], chain_[below][buffer]);
    }
    unlink(buffer);
    nodes_[buffer].neighbours = {};
    nodes_[buffer].pinned = true;
  }

  // Recomputes the buffer's chain to one side, and tells whether it changed.
  bool measure(std::size_t buffer, Side side) {
    const std::vector<std::size_t>& neighbours = nodes_[buffer].neighbours[side];
    budget_.spend((neighbours.size() + 4) * size_.width());
    bool changed = false;
    for (std::size_t group = 0; group < size_.width(); ++group) {
      Lanes height = side == below ? floor_[buffer][group] : Lanes{};
      for (const std::size_t other : neighbours) {
        height = higher(height, chain_[side][other][group]);
      }
      height += size_[buffer][group];
      changed |= differ(chain_[side][buffer][group], height);
      chain_[side][buffer][group] = height;
    }
    return changed;
  }

  // Updates the chains to `side` that ran, or now run, through `origin`: nearest buffers first, so
  // that each is measured once.
  void propagate(std::size_t origin, Side side) {
    const auto enqueue_beyond = [&](std::size_t buffer) {
      for (const std::size_t other : nodes_[buffer].neighbours[opposite(side)]) {
        if (Node& node = nodes_[other]; !std::exchange(node.queued, true)) {
          queue_.emplace(side == below ? -node.level : node.level, other);
          budget_.spend(8);
        }
      }
    };
    enqueue_beyond(origin);
    while (!queue_.empty()) {
      const std::size_t buffer = queue_.top().second;
      queue_.pop();
      nodes_[buffer].queued = false;
      if (measure(buffer, side)) {
        enqueue_beyond(buffer);
        changed_.push_back(buffer);
      }
    }
  }

  // The longest chain through the buffer, in its worst sample.
  float through(std::size_t buffer) const {
    Lanes height{};
    for (std::size_t group = 0; group < size_.width(); ++group) {
      height = higher(height, chain_[below][buffer][group] + chain_[above][buffer][group] -
                                  size_[buffer][group]);
    }
    return highest(height);
  }

  void suspect_if_tall(std::size_t buffer) {
    if (Node& node = nodes_[buffer]; !node.suspect && !node.pinned && through(buffer) > target_) {
      node.suspect = true;
      suspects_.push_back(buffer);
    }
  }

  // Tells whether any buffer misses the new target.
  bool lower_target() {
    float height = 0;
    for (std::size_t buffer = 0; buffer < nodes_.size(); ++buffer) {
      height = std::max(height, through(buffer));
    }
    target_ = std::max(at_bound, height - target_step);
    for (std::size_t buffer = 0; buffer < nodes_.size(); ++buffer) {
      suspect_if_tall(buffer);
    }
    return !suspects_.empty();
  }

  // A buffer on a chain that misses the target, or a neighbour that may be in its way.
  std::optional<std::size_t> pick() {
    while (!suspects_.empty()) {
      budget_.spend(8);
      std::swap(suspects_[random_.below(suspects_.size())], suspects_.back());
      const std::size_t buffer = suspects_.back();
      if (through(buffer) > target_) {
        const auto& others = nodes_[buffer].neighbours[random_.below(sides.size())];
        const bool aside = !others.empty() && random_.fraction() < neighbour_share;
        return aside ? others[random_.below(others.size())] : buffer;
      }
      nodes_[buffer].suspect = false;
      suspects_.pop_back();
    }
    return std::nullopt;
  }

  void move(std::size_t buffer) {
    lift_out(buffer);
    put_back(buffer, choose_cut(buffer));
  }

  // Leaves the buffer's neighbours in `column_`, bottom first.
  void lift_out(std::size_t buffer) {
    unlink(buffer);
    column_.clear();
    for (const Side side : sides) {
      propagate(buffer, side);
      const std::vector<std::size_t>& others = nodes_[buffer].neighbours[side];
      column_.insert(column_.end(), others.begin(), others.end());
    }
    nodes_[buffer].neighbours[below].clear();
    nodes_[buffer].neighbours[above].clear();
    std::ranges::sort(column_, {},
                      [&](std::size_t other) { return std::pair(nodes_[other].level, other); });
  }

  // How many of `column_` go below the buffer.
  std::size_t choose_cut(std::size_t buffer) {
    budget_.spend((column_.size() + 1) * (8 + 3 * size_.width()));
    // Row `cut` of the scratch table is the longest chain above that cut.
    std::ranges::fill(scratch_[column_.size()], Lanes{});
    for (std::size_t cut = column_.size(); cut-- > 0;) {
      std::ranges::copy(scratch_[cut + 1], scratch_[cut].begin());
      raise(scratch_[cut], chain_[above][column_[cut]]);
    }
    const std::span<Lanes> base = chain_[below][buffer];
    std::ranges::copy(floor_[buffer], base.begin());
    std::pair best(std::numeric_limits<float>::infinity(), std::size_t{0});
    for (std::size_t cut = 0; cut <= column_.size(); ++cut) {
      if (cut > 0) {
        raise(base, chain_[below][column_[cut - 1]]);
      }
      Lanes height{};
      for (std::size_t group = 0; group < size_.width(); ++group) {
        height = higher(height, base[group] + size_[buffer][group] + scratch_[cut][group]);
      }
      const float price = std::max(highest(height), 1.0F);
      // Mostly small, so that a bad level is taken only now and then.
      const float luck = level_noise * squared(squared(random_.fraction()));
      best = std::min(best, {price + (price > target_ ? miss_penalty : 0) - luck, cut});
    }
    return best.second;
  }

  // The levels of the neighbours on either side of the cut.
  std::pair<double, double> gap_at(std::size_t cut) const {
    if (column_.empty()) {
      return {0, 1};
    }
    const double low = cut > 0 ? nodes_[column_[cut - 1]].level : nodes_[column_[0]].level - 1;
    return {low, cut < column_.size() ? nodes_[column_[cut]].level : low + 1};
  }

  void put_back(std::size_t buffer, std::size_t cut) {
    if (const auto [low, high] = gap_at(cut); high - low < least_gap) {
      number_levels(order());
    }
    const auto [low, high] = gap_at(cut);
    // Off the middle, since buffers of equal level leave no gap for a neighbour of both.
    nodes_[buffer].level = low + (high - low) * (0.25 + 0.5 * random_.fraction());
    for (std::size_t place = 0; place < column_.size(); ++place) {
      link(buffer, place < cut ? below : above, column_[place]);
    }
    changed_.clear();
    for (const Side side : sides) {
      measure(buffer, side);
      propagate(buffer, side);
    }
    suspect_if_tall(buffer);
    for (const std::size_t other : changed_) {
      suspect_if_tall(other);
    }
  }

  std::vector<Node> nodes_;
  HeightTable size_;
  HeightTable floor_;                 // The top of the pinned buffers beneath.
  std::array<HeightTable, 2> chain_;  // The longest to each side, the buffer's own size included.
  HeightTable scratch_;
  Budget& budget_;
  Random random_;

  float target_ = 0;
  // Holds every buffer on a chain that misses the target, and maybe more.
  std::vector<std::size_t> suspects_;
  std::vector<std::size_t> changed_;
  std::vector<std::size_t> column_;
  std::priority_queue<std::pair<double, std::size_t>> queue_;
};

}  // namespace

std::optional<StackingOrder> reinsert(const Timeline& timeline, std::span<const Sample> samples,
                                      StackingOrder start, Budget& budget) {
  const std::vector<std::size_t> degree = degrees(timeline);
  const std::size_t pairs = std::reduce(degree.begin(), degree.end()) / 2;
  const std::size_t setup = (pairs + 4 * start.size()) * (16 + samples.size());
  if (!budget.affords(2 * setup)) {
    return std::nullopt;
  }
  budget.spend(setup);
  const std::size_t limit = most_neighbours_to_move(degree);
  const auto moving = std::ranges::stable_partition(
      start, [&](std::size_t buffer) { return degree[buffer] > limit; });
  return Search(timeline, samples, start, start.size() - moving.size(), budget).run();
}

}  // namespace hostjit::analysis::planner
