// What `argsort` becomes for a GPU, run by the interpreter against a stable sort.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "hostjit/error.hpp"
#include "interp/interpreter.hpp"
#include "passes/after.hpp"

namespace hostjit::test {
namespace {

// Sorts the columns of a matrix that has two.
std::vector<std::int64_t> by_network(std::vector<float> keys, const std::string& attributes) {
  const auto written = text::parse(fmt::format(
      "func @f(%x: f32[N, 2]) {{ %p = argsort(%x, dim=0, {}) return %p }}", attributes));
  const auto lowered = passes::run(*written, passes::pipeline({}), {}, {.gpu = true});
  CHECK(occurrences(text::print(*lowered), "argsort") == 0);
  const std::vector<Datum> arguments{
      Tensor(DType::f32, keys.data(), std::vector<std::int64_t>{std::ssize(keys) / 2, 2})};
  Stats stats;
  const Tensor result = std::get<Tensor>(interp::run(*lowered, arguments, {}, stats).front());
  const auto* positions = static_cast<const std::int64_t*>(result.data());
  return {positions, positions + result.element_count()};
}

std::vector<std::int64_t> by_stable_sort(const std::vector<float>& keys, bool descending) {
  std::vector<std::int64_t> result(keys.size());
  for (std::size_t column = 0; column < 2; ++column) {
    std::vector<std::size_t> order(keys.size() / 2);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t row) {
      const float key = std::isnan(keys[2 * row + column]) ? 100 : keys[2 * row + column];
      return descending ? -key : key;
    });
    for (std::size_t row = 0; row < order.size(); ++row) {
      result[2 * row + column] = static_cast<std::int64_t>(order[row]);
    }
  }
  return result;
}

TEST_CASE("the sorting network is stable, for any length, with NaN greatest") {
  std::mt19937 random(1);
  for (const std::size_t length : {0, 1, 2, 3, 5, 8, 9, 15, 33, 70}) {
    std::vector<float> keys(2 * length);
    std::ranges::generate(keys, [&] {
      return random() % 8 == 0 ? std::nanf("") : static_cast<float>(random() % 12) - 5;
    });
    for (const bool descending : {false, true}) {
      const std::string order = fmt::format("descending={}", descending);
      std::vector<std::int64_t> expected = by_stable_sort(keys, descending);
      CHECK(by_network(keys, order) == expected);
      const std::size_t count = length % 3;
      expected.resize(2 * count);
      CHECK(by_network(keys, fmt::format("{}, count={}", order, count)) == expected);
    }
  }
  CHECK_THROWS_AS(by_network({1, 2}, "count=2"), Error);
}

}  // namespace
}  // namespace hostjit::test
