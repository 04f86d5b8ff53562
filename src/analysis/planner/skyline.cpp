#include "analysis/planner/skyline.hpp"

#include <bit>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <utility>

namespace hostjit::analysis::planner {
namespace {

constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

// The buffers still to place, as a k-d tree of the points (begin, end) in the layout of a heap.
class Waiting {
 public:
  Waiting(const Timeline& timeline, const StackingOrder& preference)
      : leaves_(std::bit_ceil(preference.size())),
        nodes_(2 * leaves_),
        leaf_of_(preference.size()) {
    std::vector<Node> points;
    points.reserve(preference.size());
    for (const std::size_t buffer : preference) {
      points.push_back({timeline.spans[buffer].begin, timeline.spans[buffer].end, points.size()});
    }
    partition(points);
    for (std::size_t i = 0; i < points.size(); ++i) {
      nodes_[leaves_ + i] = points[i];
      leaf_of_[points[i].rank] = leaves_ + i;
    }
    for (std::size_t node = leaves_ - 1; node > 0; --node) {
      summarise(node);
    }
  }

  // Removes the most preferred buffer that lies within `span`, and gives its rank.
  std::optional<std::size_t> take(Span span) {
    const std::size_t rank = find(1, span, none);
    if (rank == none) {
      return std::nullopt;
    }
    nodes_[leaf_of_[rank]] = {};
    for (std::size_t node = leaf_of_[rank] / 2; node > 0; node /= 2) {
      summarise(node);
    }
    return rank;
  }

 private:
  struct Node {
    std::size_t latest_begin = 0;
    std::size_t earliest_end = none;
    std::size_t rank = none;
  };

  void partition(std::vector<Node>& points) const {
    bool by_begin = true;
    for (std::size_t width = leaves_; width > 2; width /= 2, by_begin = !by_begin) {
      const auto key = by_begin ? &Node::latest_begin : &Node::earliest_end;
      for (std::size_t first = 0; first + width / 2 < points.size(); first += width) {
        Node* const part = &points[first];
        std::nth_element(
            part, part + width / 2, part + std::min(width, points.size() - first),
            [&](const Node& left, const Node& right) { return left.*key < right.*key; });
      }
    }
  }

  void summarise(std::size_t node) {
    const Node& left = nodes_[2 * node];
    const Node& right = nodes_[2 * node + 1];
    nodes_[node] = {std::max(left.latest_begin, right.latest_begin),
                    std::min(left.earliest_end, right.earliest_end),
                    std::min(left.rank, right.rank)};
  }

  std::size_t find(std::size_t node, Span span, std::size_t best) const {
    const Node& here = nodes_[node];
    if (here.rank >= best || here.latest_begin < span.begin || here.earliest_end > span.end) {
      return best;
    }
    if (node >= leaves_) {
      return here.rank;
    }
    const std::size_t better = nodes_[2 * node].rank == here.rank ? 2 * node : 2 * node + 1;
    return find(better ^ 1, span, find(better, span, best));
  }

  std::size_t leaves_;
  std::vector<Node> nodes_;
  std::vector<std::size_t> leaf_of_;
};

// The top of what has been placed, as stretches of sections. Neighbours differ in height.
class Skyline {
 public:
  explicit Skyline(std::size_t sections)
      : end_of_(sections, none), begin_of_(sections + 1), height_(sections) {
    add({0, sections}, 0);
  }

  Span lowest() {
    while (true) {
      const auto [height, begin] = queue_.top();
      if (end_of_[begin] != none && height_[begin] == height) {
        return {begin, end_of_[begin]};
      }
      queue_.pop();
    }
  }

  void place(Span stretch, Span span, std::int64_t size) {
    const std::int64_t height = height_[stretch.begin];
    if (stretch.begin < span.begin) {
      add({stretch.begin, span.begin}, height);
    }
    if (span.end < stretch.end) {
      add({span.end, stretch.end}, height);
    }
    merge(span, add_bytes(height, size));
  }

  void fill(Span stretch) {
    std::int64_t height = std::numeric_limits<std::int64_t>::max();
    if (stretch.begin > 0) {
      height = height_[begin_of_[stretch.begin]];
    }
    if (stretch.end < height_.size()) {
      height = std::min(height, height_[stretch.end]);
    }
    merge(stretch, height);
  }

 private:
  using Entry = std::pair<std::int64_t, std::size_t>;

  void add(Span span, std::int64_t height) {
    end_of_[span.begin] = span.end;
    begin_of_[span.end] = span.begin;
    height_[span.begin] = height;
    queue_.emplace(height, span.begin);
  }

  void merge(Span span, std::int64_t height) {
    if (span.begin > 0 && height_[begin_of_[span.begin]] == height) {
      end_of_[span.begin] = none;
      span.begin = begin_of_[span.begin];
    }
    if (span.end < height_.size() && height_[span.end] == height) {
      span.end = std::exchange(end_of_[span.end], none);
    }
    add(span, height);
  }

  // `end_of_` and `height_` are indexed by a stretch's begin, and `begin_of_` by its end.
  std::vector<std::size_t> end_of_;
  std::vector<std::size_t> begin_of_;
  std::vector<std::int64_t> height_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
};

}  // namespace

StackingOrder stack_on_skyline(const Timeline& timeline, const SizeSample& sizes,
                               const StackingOrder& preference) {
  Waiting waiting(timeline, preference);
  Skyline skyline(timeline.sections);
  StackingOrder order;
  while (order.size() < preference.size()) {
    const Span stretch = skyline.lowest();
    if (const auto rank = waiting.take(stretch)) {
      const std::size_t buffer = preference[*rank];
      skyline.place(stretch, timeline.spans[buffer], sizes[buffer]);
      order.push_back(buffer);
    } else {
      skyline.fill(stretch);
    }
  }
  return order;
}

}  // namespace hostjit::analysis::planner
