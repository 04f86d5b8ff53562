#include "analysis/planner/problem.hpp"

#include "hostjit/error.hpp"

namespace hostjit::analysis::planner {

Timeline::Timeline(std::span<const Lifetime> lifetimes) : spans(lifetimes.size()) {
  const std::size_t count = lifetimes.size();
  const auto by_begin = sorted_by(count, [&](std::size_t i) { return lifetimes[i].begin; });
  const auto by_end = sorted_by(count, [&](std::size_t i) { return lifetimes[i].end; });
  std::size_t begun = 0;
  for (const std::size_t ending : by_end) {
    const std::size_t before = begun;
    while (begun < count && lifetimes[by_begin[begun]].begin < lifetimes[ending].end) {
      spans[by_begin[begun++]].begin = sections;
    }
    if (begun > before) {
      ++sections;
    }
    spans[ending].end = sections;
  }
}

std::vector<std::int64_t> Timeline::loads(const SizeSample& sizes) const {
  std::vector<std::int64_t> arriving(sections);
  std::vector<std::int64_t> leaving(sections + 1);
  for (std::size_t buffer = 0; buffer < spans.size(); ++buffer) {
    const auto [begin, end] = spans[buffer];
    arriving[begin] = add_bytes(arriving[begin], sizes[buffer]);
    leaving[end] = add_bytes(leaving[end], sizes[buffer]);
  }
  std::vector<std::int64_t> result(sections);
  std::int64_t live = 0;
  for (std::size_t section = 0; section < sections; ++section) {
    live = add_bytes(live - leaving[section], arriving[section]);
    result[section] = live;
  }
  return result;
}

std::int64_t add_bytes(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) {
    throw Error("the buffers to plan need more than 2^63 bytes");
  }
  return sum;
}

}  // namespace hostjit::analysis::planner
