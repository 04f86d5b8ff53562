// What the offset planner's heuristics share: the problem with its time cut into sections, a budget
// of steps and a source of repeatable random numbers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "analysis/offsets.hpp"

namespace hostjit::analysis::planner {

// The sections [begin, end). A section is a maximal set of buffers that are live together.
struct Span {
  std::size_t begin;
  std::size_t end;

  std::size_t length() const { return end - begin; }
};

struct Timeline {
  explicit Timeline(std::span<const Lifetime> lifetimes);

  // The bytes live in each section.
  std::vector<std::int64_t> loads(const SizeSample& sizes) const;

  std::vector<Span> spans;
  std::size_t sections = 0;
};

struct Sample {
  SizeSample sizes;
  std::int64_t bound;  // Positive.
};

// Throws where the sum does not fit.
std::int64_t add_bytes(std::int64_t left, std::int64_t right);

// The buffers, stably sorted by `key(buffer)`.
template <typename Key>
StackingOrder sorted_by(std::size_t count, const Key& key) {
  StackingOrder order(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t left, std::size_t right) { return key(left) < key(right); });
  return order;
}

class Budget {
 public:
  explicit Budget(std::int64_t steps) : steps_(steps) {}

  void spend(std::size_t steps) { steps_ -= static_cast<std::int64_t>(steps); }
  bool affords(std::size_t steps) const { return steps_ >= static_cast<std::int64_t>(steps); }
  bool spent() const { return steps_ <= 0; }
  void add(std::int64_t steps) { steps_ += steps; }

 private:
  std::int64_t steps_;
};

// The standard distributions differ between libraries, so the engine's output is scaled here.
class Random {
 public:
  std::size_t below(std::size_t limit) { return (next() * limit) >> 32; }
  // In [0, 1).
  float fraction() { return static_cast<float>(next() >> 8) * 0x1p-24F; }

 private:
  std::uint64_t next() { return engine_() >> 32; }

  // Knuth's multiplier and increment, modulo 2^64.
  std::linear_congruential_engine<std::uint64_t, 6364136223846793005U, 1442695040888963407U, 0>
      engine_;
};

}  // namespace hostjit::analysis::planner
