#include "analysis/arena.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>

namespace hostjit::analysis {
namespace {

using ir::Size;
using Assignment = std::function<std::int64_t(ir::SymbolId)>;
// An offset: the maximum of these polynomials.
using Sums = std::vector<Size>;

constexpr std::size_t max_sums = 4;
constexpr std::int64_t largest_trial_size = std::int64_t{1} << 40;

std::vector<ir::SymbolId> symbols_of(std::span<const ArenaBuffer> buffers) {
  std::set<ir::SymbolId> symbols;
  for (const ArenaBuffer& buffer : buffers) {
    symbols.insert(buffer.bytes.symbols().begin(), buffer.bytes.symbols().end());
  }
  return {symbols.begin(), symbols.end()};
}

// From small to large, and then with each of the first few symbols far above the others.
std::vector<Assignment> trial_values(const std::vector<ir::SymbolId>& symbols) {
  std::vector<Assignment> trials;
  for (const std::int64_t value : {1, 16, 64, 128, 512}) {
    if (trials.empty() || !symbols.empty()) {
      trials.emplace_back([value](ir::SymbolId) { return value; });
    }
  }
  for (std::size_t position = 0;
       symbols.size() > 1 && position < std::min<std::size_t>(symbols.size(), 3); ++position) {
    trials.emplace_back(
        [large = symbols[position]](ir::SymbolId id) { return id == large ? 256 : 4; });
  }
  return trials;
}

// Evaluates each distinct size once. None where the arithmetic fails, as it would in a call.
class Evaluator {
 public:
  explicit Evaluator(Assignment values) : values_(std::move(values)) {}

  std::optional<std::int64_t> operator()(Size size) {
    const auto [entry, added] = known_.try_emplace(size);
    try {
      entry->second = added ? evaluate(size, values_) : entry->second;
    } catch (const ir::SizeError&) {
      return std::nullopt;
    }
    return entry->second;
  }

 private:
  Assignment values_;
  std::unordered_map<Size, std::optional<std::int64_t>, ir::SizeHash> known_;
};

// The least polynomial that has no coefficient below that of either.
Size termwise_max(Size first, Size second) {
  if (first.is_constant() && second.is_constant()) {
    return max(first, second);
  }
  for (const ir::Term& term : terms_of(second - first)) {
    first = term.coefficient > 0 ? first + product(term.factors) * term.coefficient : first;
  }
  return first;
}

void include(Sums& sums, Size sum) {
  if (std::ranges::any_of(sums, [&](Size other) { return termwise_max(other, sum) == other; })) {
    return;
  }
  std::erase_if(sums, [&](Size other) { return termwise_max(sum, other) == sum; });
  if (sums.size() < max_sums) {
    sums.push_back(sum);
  } else {
    sums.back() = termwise_max(sums.back(), sum);
  }
}

bool is_sound_at(std::span<const ArenaBuffer> buffers, std::span<const Size> offsets,
                 Evaluator value_of) {
  // A time; whether a buffer starts then, so that ends come first; and its first and last byte.
  std::vector<std::tuple<std::int64_t, bool, std::int64_t, std::int64_t>> events;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const auto offset = value_of(offsets[index]);
    const auto bytes = value_of(buffers[index].bytes);
    if (offset && bytes && *bytes > 0 && *bytes <= largest_trial_size) {
      events.emplace_back(buffers[index].lifetime.begin, true, *offset, *offset + *bytes);
      events.emplace_back(buffers[index].lifetime.end, false, *offset, *offset + *bytes);
    }
  }
  std::ranges::sort(events);
  std::map<std::int64_t, std::int64_t> live;
  for (const auto& [time, starts, low, high] : events) {
    if (!starts) {
      live.erase(low);
      continue;
    }
    const auto above = live.lower_bound(high);
    if (above != live.begin() && std::prev(above)->second > low) {
      return false;
    }
    live.emplace(low, high);
  }
  return true;
}

}  // namespace

std::vector<Size> plan_arena(std::span<const ArenaBuffer> buffers) {
  std::vector<Lifetime> lifetimes;
  std::ranges::transform(buffers, std::back_inserter(lifetimes), &ArenaBuffer::lifetime);
  std::vector<SizeSample> samples;
  for (const Assignment& values : trial_values(symbols_of(buffers))) {
    Evaluator value_of(values);
    std::ranges::transform(
        buffers, std::back_inserter(samples.emplace_back()), [&](const ArenaBuffer& buffer) {
          return std::min(value_of(buffer.bytes).value_or(largest_trial_size), largest_trial_size);
        });
  }
  const StackingOrder order = plan_order(lifetimes, samples, ordinary_step_budget);
  const std::vector<std::vector<std::size_t>> below = supports(lifetimes, order);
  std::vector<Sums> sums(buffers.size(), Sums{0});
  std::vector<Size> result(buffers.size());
  for (const std::size_t index : order) {
    for (const std::size_t support : below[index]) {
      for (const Size sum : sums[support]) {
        include(sums[index], sum + buffers[support].bytes);
      }
    }
    result[index] =
        std::accumulate(sums[index].begin() + 1, sums[index].end(), sums[index].front(), ir::max);
  }
  return result;
}

bool is_sound_plan(std::span<const ArenaBuffer> buffers, std::span<const Size> offsets) {
  // None of them is a value that the plan was made from.
  return std::ranges::all_of(std::array{2, 37, 300}, [&](std::int64_t value) {
    return is_sound_at(buffers, offsets,
                       Evaluator([value](ir::SymbolId id) { return value + id % 3; }));
  });
}

}  // namespace hostjit::analysis
