#include "analysis/offsets.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <bitset>
#include <numeric>
#include <random>

#include "encoder_buffers.hpp"
#include "hostjit/error.hpp"

using namespace hostjit::analysis;
using hostjit::testing::EncoderBuffers;

namespace {

struct Instance {
  std::vector<Lifetime> lifetimes;
  std::vector<SizeSample> samples;

  std::size_t count() const { return lifetimes.size(); }
  bool meet(std::size_t a, std::size_t b) const {
    return lifetimes[a].begin < lifetimes[b].end && lifetimes[b].begin < lifetimes[a].end;
  }
  StackingOrder plan(std::int64_t steps = ordinary_step_budget) const {
    return plan_order(lifetimes, samples, steps);
  }
};

// Times may be negative, an eighth of the sizes are zero, and a few buffers live long.
Instance random_instance(unsigned seed, std::size_t count, std::size_t samples,
                         std::int64_t unit = 1) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t limit) { return static_cast<std::int64_t>(random() % limit); };
  Instance instance{{}, std::vector<SizeSample>(samples)};
  for (std::size_t buffer = 0; buffer < count; ++buffer) {
    const std::int64_t begin = below(count) - 5;
    instance.lifetimes.push_back({begin, begin + 1 + below(below(16) == 0 ? count : 6)});
    for (SizeSample& sizes : instance.samples) {
      sizes.push_back(below(8) == 0 ? 0 : (1 + below(64)) * unit);
    }
  }
  return instance;
}

StackingOrder identity(std::size_t count) {
  StackingOrder order(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  return order;
}

// Straight from the definition, so that no two buffers that meet can overlap.
std::vector<std::int64_t> naive_offsets(const Instance& instance, const SizeSample& sizes,
                                        const StackingOrder& order) {
  std::vector<std::int64_t> result(order.size());
  for (std::size_t upper = 0; upper < order.size(); ++upper) {
    for (std::size_t lower = 0; lower < upper; ++lower) {
      if (instance.meet(order[lower], order[upper])) {
        result[order[upper]] =
            std::max(result[order[upper]], result[order[lower]] + sizes[order[lower]]);
      }
    }
  }
  return result;
}

std::int64_t naive_bound(const Instance& instance, const SizeSample& sizes) {
  std::int64_t most = 0;
  for (const Lifetime& at : instance.lifetimes) {
    std::int64_t live = 0;
    for (std::size_t buffer = 0; buffer < sizes.size(); ++buffer) {
      const auto [begin, end] = instance.lifetimes[buffer];
      live += begin <= at.begin && at.begin < end ? sizes[buffer] : 0;
    }
    most = std::max(most, live);
  }
  return most;
}

std::int64_t height(const std::vector<std::int64_t>& places, const SizeSample& sizes) {
  std::int64_t top = 0;
  for (std::size_t buffer = 0; buffer < sizes.size(); ++buffer) {
    top = std::max(top, places[buffer] + sizes[buffer]);
  }
  return top;
}

double worst_ratio(const Instance& instance, const StackingOrder& order) {
  double worst = 1;
  for (const SizeSample& sizes : instance.samples) {
    if (const std::int64_t bound = lower_bound(instance.lifetimes, sizes); bound > 0) {
      const std::int64_t top = height(offsets(instance.lifetimes, sizes, order), sizes);
      worst = std::max(worst, static_cast<double>(top) / static_cast<double>(bound));
    }
  }
  return worst;
}

std::size_t overlaps(const Instance& instance, const SizeSample& sizes,
                     const std::vector<std::int64_t>& places) {
  std::size_t count = 0;
  for (std::size_t a = 0; a < sizes.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const bool share =
          std::max(places[a], places[b]) < std::min(places[a] + sizes[a], places[b] + sizes[b]);
      count += share && instance.meet(a, b) ? 1 : 0;
    }
  }
  return count;
}

}  // namespace

TEST_CASE("a plan holds each buffer once, and none that meet overlap") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const Instance instance =
        random_instance(seed, seed, 1 + seed % 3 * (seed % 7), seed % 2 == 0 ? 1 : 1LL << 42);
    const StackingOrder order = instance.plan(ordinary_step_budget / 10);
    REQUIRE(std::ranges::is_permutation(order, identity(instance.count())));
    for (const SizeSample& sizes : instance.samples) {
      const std::vector<std::int64_t> places = offsets(instance.lifetimes, sizes, order);
      CHECK(overlaps(instance, sizes, places) == 0);
      CHECK(places == naive_offsets(instance, sizes, order));
      CHECK(lower_bound(instance.lifetimes, sizes) == naive_bound(instance, sizes));
    }
  }
}

TEST_CASE("supports are few, and order every pair that is live together") {
  constexpr std::size_t count = 64;
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Instance instance = random_instance(seed, count, 1);
    const StackingOrder order = seed % 2 == 0 ? identity(count) : instance.plan(0);
    const auto direct = supports(instance.lifetimes, order);
    std::vector<std::bitset<count>> beneath(count);
    std::bitset<count> placed;
    std::size_t pairs = 0;
    for (const std::size_t buffer : order) {
      for (const std::size_t support : direct[buffer]) {
        REQUIRE((placed[support] && instance.meet(buffer, support)));
        beneath[buffer] |= beneath[support];
        beneath[buffer].set(support);
        ++pairs;
      }
      for (std::size_t other = 0; other < count; ++other) {
        if (placed[other] && instance.meet(buffer, other)) {
          REQUIRE(beneath[buffer].test(other));
        }
      }
      placed.set(buffer);
    }
    CHECK(pairs <= 3 * count);
  }
}

TEST_CASE("hand cases get their least height") {
  struct Case {
    std::vector<Lifetime> lifetimes;
    SizeSample sizes;
    std::int64_t height;
  };
  const std::vector<Case> cases{
      {{}, {}, 0},
      {{{0, 1}, {0, 1}}, {0, 0}, 0},
      {{{0, 2}, {2, 4}}, {5, 7}, 7},
      {{{0, 3}, {2, 4}}, {5, 7}, 12},
      // Largest first puts both ends at the bottom, and needs 5.
      {{{0, 2}, {1, 3}, {2, 4}, {3, 5}}, {3, 1, 1, 3}, 4},
      // Two small buffers must be adjacent to leave room for the large one.
      {{{0, 2}, {0, 4}, {0, 2}, {2, 4}}, {2, 1, 2, 4}, 5},
  };
  for (const auto& [lifetimes, sizes, least] : cases) {
    const Instance instance{lifetimes, {sizes}};
    CHECK(height(offsets(instance.lifetimes, sizes, instance.plan()), sizes) == least);
  }
}

TEST_CASE("small instances get the best of all orders") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    const Instance instance = random_instance(seed, 6, 1 + seed % 4);
    StackingOrder order = identity(instance.count());
    double best = worst_ratio(instance, order);
    while (best > 1 && std::ranges::next_permutation(order).found) {
      best = std::min(best, worst_ratio(instance, order));
    }
    CHECK(worst_ratio(instance, instance.plan()) <= best + 0.005);
  }
}

TEST_CASE("search recovers a rectangle that was cut into buffers") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Instance instance{{{0, 1 << 20}}, {{1 << 20}}};
    SizeSample& sizes = instance.samples.front();
    while (instance.count() < 100) {
      const std::size_t piece = random() % instance.count();
      const auto [begin, end] = instance.lifetimes[piece];
      const auto tenths = static_cast<std::int64_t>(2 + random() % 7);
      if (const std::int64_t cut = begin + (end - begin) * tenths / 10;
          random() % 2 == 0 && cut > begin) {
        instance.lifetimes[piece].end = cut;
        instance.lifetimes.push_back({cut, end});
        sizes.push_back(sizes[piece]);
      } else {
        instance.lifetimes.push_back({begin, end});
        sizes.push_back(sizes[piece] * tenths / 10);
        sizes[piece] -= sizes.back();
      }
    }
    CHECK(worst_ratio(instance, instance.plan()) <= 1.01);
  }
}

TEST_CASE("long lives are planned close to the bound") {
  Instance instance = random_instance(5, 400, 1);
  for (std::size_t buffer = 0; buffer < instance.count(); ++buffer) {
    instance.lifetimes[buffer].end += static_cast<std::int64_t>(buffer * 37 % 300);
  }
  CHECK(worst_ratio(instance, instance.plan()) <= 1.05);
}

TEST_CASE("search improves on the first plan, and repeats itself") {
  for (const std::size_t samples : {1, 5}) {
    Instance instance = random_instance(7, 300, samples);
    // With many live at once, the first plan misses the bound.
    for (Lifetime& life : instance.lifetimes) {
      life.end += 40;
    }
    const StackingOrder order = instance.plan();
    CHECK(worst_ratio(instance, order) < worst_ratio(instance, instance.plan(0)));
    CHECK(order == instance.plan());
  }
}

TEST_CASE("one order suits an encoder at every length, sampled or not") {
  for (int variant = 0; variant < 16; ++variant) {
    for (const int layers : {6, 12, 24}) {
      CAPTURE(variant);
      CAPTURE(layers);
      const EncoderBuffers encoder({.layers = layers,
                                    .residual_in_place = (variant & 1) != 0,
                                    .softmax_in_place = (variant & 2) != 0,
                                    .transposed_heads = (variant & 4) != 0,
                                    .mask_element_bytes = (variant & 8) != 0 ? 4 : 1});
      Instance instance{encoder.lifetimes(),
                        {encoder.sizes(1, 1), encoder.sizes(1, 16), encoder.sizes(4, 64),
                         encoder.sizes(1, 128), encoder.sizes(1, 512), encoder.sizes(32, 16)}};
      const StackingOrder order = instance.plan();
      for (const int length : {8, 24, 32, 40, 48, 80, 96, 200, 384}) {
        instance.samples.push_back(encoder.sizes(2, length));
      }
      CHECK(worst_ratio(instance, order) <= 1.05);
    }
  }
}

TEST_CASE("a long chain and a tall pile need no search") {
  Instance chain{{}, {{}}};
  Instance pile{{}, {{}}};
  for (std::int64_t i = 0; i < 10'000; ++i) {
    chain.lifetimes.push_back({i, i + 2});
    chain.samples.front().push_back(1 + i * i % 97);
    pile.lifetimes.push_back({i, 10'000 + i * 7 % 1000});
    pile.samples.front().push_back((1LL << 48) - i);
  }
  CHECK(worst_ratio(chain, chain.plan(0)) == 1);
  CHECK(worst_ratio(pile, pile.plan(0)) == 1);
}

TEST_CASE("with no sample, buffers are taken to be of one size") {
  Instance instance = random_instance(3, 50, 0);
  const StackingOrder order = instance.plan();
  instance.samples.emplace_back(instance.count(), 8);
  CHECK(worst_ratio(instance, order) == 1);
}

TEST_CASE("sizes whose sum overflows are refused") {
  const Instance instance{{{0, 2}, {1, 3}}, {{1LL << 62, 1LL << 62}}};
  CHECK_THROWS_AS(instance.plan(), hostjit::Error);
}
