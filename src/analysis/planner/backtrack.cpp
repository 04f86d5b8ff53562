// Packs under a fixed capacity from the bottom up. Each decision takes a valley of the skyline and
// either puts a buffer on its floor or bars it from that floor; a valley with no buffer left is
// filled. Filling wastes bytes, and a section that wastes more than it can spare is a dead end.
// Sections are blamed for their dead ends, and short runs start afresh at those most blamed.
#include "analysis/planner/backtrack.hpp"

#include <cmath>
#include <limits>

namespace hostjit::analysis::planner {
namespace {

constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();

constexpr std::size_t dead_ends_per_run = 100;
constexpr std::size_t capacities_per_cycle = 4;
constexpr float blame_kept_per_run = 0.9F;
// Of the capacity. It keeps a section with no slack from being infinitely urgent.
constexpr float least_slack = 0.05F;
// Rewards for a buffer that touches a wall of its valley, and for one that also tops out level with
// it.
constexpr float touching_bonus = 2;
constexpr float level_bonus = 8;

enum class Outcome : std::uint8_t { packed, exhausted, gave_up };

class Packer {
 public:
  Packer(const Timeline& timeline, const SizeSample& sizes, Budget& budget)
      : spans_(timeline.spans),
        sizes_(sizes),
        loads_(timeline.loads(sizes)),
        budget_(budget),
        beginning_at_(timeline.sections),
        blame_(timeline.sections, 1),
        merit_(sizes.size()),
        cover_(timeline.sections + 1) {
    for (std::size_t buffer = 0; buffer < sizes.size(); ++buffer) {
      (sizes[buffer] == 0 ? empty_ : beginning_at_[spans_[buffer].begin]).push_back(buffer);
    }
  }

  Outcome pack(std::int64_t capacity) {
    restart(capacity);
    std::size_t dead_ends = 0;
    while (!budget_.spent()) {
      const std::optional<Span> valley = most_blamed_valley();
      if (!valley) {
        return Outcome::packed;
      }
      if (advance(*valley)) {
        continue;
      }
      if (!retreat(*valley)) {
        return Outcome::exhausted;
      }
      if (++dead_ends > dead_ends_per_run) {
        break;
      }
    }
    return Outcome::gave_up;
  }

  // Of the last packing.
  std::int64_t height() const { return std::ranges::max(floor_); }

  StackingOrder order() const {
    StackingOrder result = empty_;
    for (const Move& move : trail_) {
      if (move.kind == Move::place) {
        result.push_back(move.buffer);
      }
    }
    return result;
  }

 private:
  struct Move {
    enum Kind : std::uint8_t { place, bar, fill } kind;
    Span valley;
    std::size_t buffer;
    std::int64_t before;  // The buffer's `lowest_`, or for a fill the valley's floor.
  };

  void restart(std::int64_t capacity) {
    capacity_ = capacity;
    remaining_ = loads_;
    floor_.assign(loads_.size(), 0);
    lowest_.assign(sizes_.size(), 0);
    crossing_.assign(loads_.size() + 1, 0);
    trail_.clear();
    for (std::size_t buffer = 0; buffer < sizes_.size(); ++buffer) {
      const Span span = spans_[buffer];
      for (std::size_t section = span.begin + 1; section < span.end && sizes_[buffer] > 0;
           ++section) {
        ++crossing_[section];
      }
      merit_[buffer] = static_cast<float>(span.length()) *
                       std::sqrt(static_cast<float>(sizes_[buffer])) * (1 + random_.fraction());
      budget_.spend(span.length() + 4);
    }
    for (float& blame : blame_) {
      blame = 1 + (blame - 1) * blame_kept_per_run;
    }
  }

  std::int64_t slack(std::size_t section) const {
    return capacity_ - floor_[section] - remaining_[section];
  }

  // A neighbour counts only while some buffer still to place reaches into it.
  std::int64_t left_wall(Span span) const {
    return crossing_[span.begin] > 0 ? floor_[span.begin - 1] : unbounded;
  }
  std::int64_t right_wall(Span span) const {
    return crossing_[span.end] > 0 ? floor_[span.end] : unbounded;
  }

  float urgency(std::size_t section) const {
    return blame_[section] /
           (static_cast<float>(slack(section)) + least_slack * static_cast<float>(capacity_));
  }

  std::optional<Span> most_blamed_valley() {
    budget_.spend(floor_.size() + 16);
    std::optional<Span> result;
    float most = -1;
    for (Span span{0, 0}; span.end < floor_.size();) {
      span = {span.end, span.end + 1};
      const std::int64_t floor = floor_[span.begin];
      while (crossing_[span.end] > 0 && floor_[span.end] == floor) {
        ++span.end;
      }
      if (remaining_[span.begin] == 0 || left_wall(span) < floor || right_wall(span) < floor) {
        continue;
      }
      for (std::size_t section = span.begin; section < span.end; ++section) {
        if (const float here = urgency(section); here > most) {
          most = here;
          result = span;
        }
      }
    }
    return result;
  }

  // Finds the buffers that may lie on the valley's floor, and how many cover each section.
  void gather(Span valley) {
    candidates_.clear();
    std::fill_n(&cover_[valley.begin], valley.length() + 1, 0);
    for (std::size_t section = valley.begin; section < valley.end; ++section) {
      budget_.spend(beginning_at_[section].size() + 3);
      for (const std::size_t buffer : beginning_at_[section]) {
        if (spans_[buffer].end <= valley.end && lowest_[buffer] <= floor_[section]) {
          candidates_.push_back(buffer);
          ++cover_[section];
          --cover_[spans_[buffer].end];
        }
      }
      cover_[section + 1] += cover_[section];
    }
  }

  // Makes one move in the valley, unless it is a dead end. A section that no candidate covers must
  // rise at least to a wall or to the top of a candidate.
  bool advance(Span valley) {
    gather(valley);
    const std::int64_t floor = floor_[valley.begin];
    std::int64_t rise = std::min(left_wall(valley), right_wall(valley)) - floor;
    for (const std::size_t buffer : candidates_) {
      rise = std::min(rise, sizes_[buffer]);
    }
    std::size_t focus = valley.begin;
    float most = -1;
    for (std::size_t section = valley.begin; section < valley.end; ++section) {
      if (cover_[section] == 0) {
        if (slack(section) < rise) {
          blame_[section] += 1;
          return false;
        }
      } else if (const float here = urgency(section) / static_cast<float>(cover_[section]);
                 here > most) {
        most = here;
        focus = section;
      }
    }
    if (candidates_.empty()) {
      trail_.push_back({Move::fill, valley, 0, floor});
      std::fill_n(&floor_[valley.begin], valley.length(), floor + rise);
    } else {
      const std::size_t buffer = best_candidate(valley, focus);
      trail_.push_back({Move::place, valley, buffer, lowest_[buffer]});
      lowest_[buffer] = unbounded;
      shift(buffer, 1);
    }
    return true;
  }

  // Prefers a buffer that leaves the skyline with few steps.
  std::size_t best_candidate(Span valley, std::size_t focus) const {
    std::size_t result = 0;
    float most = -1;
    for (const std::size_t buffer : candidates_) {
      const Span span = spans_[buffer];
      if (focus < span.begin || focus >= span.end) {
        continue;
      }
      const std::int64_t top = floor_[focus] + sizes_[buffer];
      float merit = merit_[buffer];
      if (span.begin == valley.begin) {
        merit *= top == left_wall(valley) ? level_bonus : touching_bonus;
      }
      if (span.end == valley.end) {
        merit *= top == right_wall(valley) ? level_bonus : touching_bonus;
      }
      if (merit > most) {
        most = merit;
        result = buffer;
      }
    }
    return result;
  }

  // Puts the buffer on the floor (1) or takes it off (-1).
  void shift(std::size_t buffer, int direction) {
    const Span span = spans_[buffer];
    for (std::size_t section = span.begin; section < span.end; ++section) {
      floor_[section] += direction * sizes_[buffer];
      remaining_[section] -= direction * sizes_[buffer];
      crossing_[section] -= section > span.begin ? direction : 0;
    }
    budget_.spend(span.length());
  }

  // Undoes moves up to the last placement that bears on the dead end, and bars that buffer instead.
  bool retreat(Span cause) {
    while (!trail_.empty()) {
      Move& move = trail_.back();
      const bool bears = move.valley.begin <= cause.end && cause.begin <= move.valley.end;
      if (move.kind == Move::fill) {
        std::fill_n(&floor_[move.valley.begin], move.valley.length(), move.before);
      } else {
        lowest_[move.buffer] = move.before;
      }
      if (move.kind == Move::place) {
        shift(move.buffer, -1);
        if (bears) {
          move.kind = Move::bar;
          lowest_[move.buffer] = floor_[move.valley.begin] + 1;
          return true;
        }
      } else if (bears) {
        cause = {std::min(cause.begin, move.valley.begin), std::max(cause.end, move.valley.end)};
      }
      trail_.pop_back();
    }
    return false;
  }

  const std::vector<Span>& spans_;
  const SizeSample& sizes_;
  std::vector<std::int64_t> loads_;
  Budget& budget_;
  Random random_;
  std::vector<std::size_t> empty_;
  std::vector<std::vector<std::size_t>> beginning_at_;
  std::vector<float> blame_;
  std::vector<float> merit_;  // Long, large buffers go low; each run jitters this anew.

  std::int64_t capacity_ = 0;
  std::vector<std::int64_t> floor_;
  std::vector<std::int64_t> remaining_;  // The bytes still to place in each section.
  std::vector<int> crossing_;  // The buffers still to place that enter a section from the left.
  std::vector<std::int64_t> lowest_;  // The lowest offset open to a buffer; unbounded once placed.
  std::vector<Move> trail_;

  std::vector<std::size_t> candidates_;
  std::vector<int> cover_;
};

}  // namespace

std::size_t least_steps_to_backtrack(const Timeline& timeline) {
  // A few runs, each of which scans the skyline for every buffer.
  return 8 * timeline.sections * timeline.spans.size();
}

std::optional<StackingOrder> backtrack(const Timeline& timeline, const Sample& sample,
                                       std::int64_t height, Budget& budget) {
  Packer packer(timeline, sample.sizes, budget);
  std::optional<StackingOrder> best;
  std::int64_t lowest = sample.bound;
  for (std::size_t run = 0; lowest < height && !budget.spent(); ++run) {
    // Aim in turn at the bound, which prunes most, and ever closer to the best so far.
    const std::int64_t capacity =
        height - 1 - ((height - 1 - lowest) >> (run % capacities_per_cycle));
    const Outcome outcome = packer.pack(capacity);
    if (outcome == Outcome::packed) {
      best = packer.order();
      height = packer.height();
    } else if (outcome == Outcome::exhausted) {
      lowest = capacity + 1;
    }
  }
  return best;
}

}  // namespace hostjit::analysis::planner
