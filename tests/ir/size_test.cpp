#include "ir/size.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "checks.hpp"

namespace hostjit::ir {
namespace {

std::string text(Size size) {
  return to_string(size, [](SymbolId id) { return std::string(1, static_cast<char>('a' + id)); });
}

// A random expression, with its value worked out beside it in plain arithmetic.
struct Sample {
  Size size;
  std::int64_t value;
};

Sample random_sample(std::mt19937& random, const std::array<Sample, 3>& symbols, int depth) {
  const auto choice = random() % (depth == 0 ? 2 : 8);
  if (choice < 2) {
    const std::int64_t constant = static_cast<std::int64_t>(random() % 13) - 4;
    return choice == 0 ? Sample{constant, constant} : symbols[random() % 3];
  }
  const auto [left, a] = random_sample(random, symbols, depth - 1);
  const auto [right, b] = random_sample(random, symbols, depth - 1);
  switch (choice) {
    case 2:
      return {left + right, a + b};
    case 3:
      return {left - right, a - b};
    case 4:
      return {left * right, a * b};
    case 5:
      return {min(left, right), std::min(a, b)};
    case 6:
      return {max(left, right), std::max(a, b)};
    default:
      return {floor_div(left, max(right, 1)),
              static_cast<std::int64_t>(std::floor(
                  static_cast<double>(a) / static_cast<double>(std::max<std::int64_t>(b, 1))))};
  }
}

TEST_CASE("equal polynomials are one node") {
  Container container;
  const Size a = container.symbol(0, true);
  const Size b = container.symbol(1, true);
  CHECK((a + b) * (a - b) == a * a - b * b);
  CHECK(floor_div(a * b * 384, a * b * 32) == 12);
  CHECK(floor_div(a * 128 + 63, 64) == a * 2);
  CHECK(max(max(a - 1, 0) - 1, 0) == max(a - 2, 0));
  CHECK(min(a, a + b) == a);
  CHECK(text(b * a * 2 - floor_div(a + 1, 2) + 3) == "2*a*b - ((a + 1) / 2) + 3");
}

TEST_CASE("long sums and minima do not depend on the order of their parts") {
  Container container;
  std::vector<Size> parts;
  Size least = container.symbol(0, true) + 1;
  for (SymbolId id = 0; id < 100; ++id) {
    parts.push_back(container.symbol(id, true));
    least = min(least, parts.back());
  }
  const auto mirrored = [&](SymbolId id) { return container.symbol(99 - id, true); };
  CHECK(least.operands().size() == 100);
  CHECK(substitute(least, mirrored) == least);
  CHECK(substitute(sum(parts) + parts.front(), mirrored) == parts.back() + sum(parts));
}

TEST_CASE("only a size symbol is known not to be negative") {
  Container container;
  CHECK(provably_at_most(0, container.symbol(0, true)));
  CHECK_FALSE(provably_at_most(0, container.symbol(1, false)));
}

TEST_CASE("overflow and a zero divisor are errors") {
  CHECK_THROWS_AS(Size(std::int64_t{1} << 62) * 2, SizeError);
  CHECK_THROWS_AS(floor_div(4, 0), SizeError);
}

TEST_CASE("simplifying keeps the value, and what is proved is true") {
  std::mt19937 random(1);
  Container container;
  int proved = 0;
  for (int round = 0; round < 4000; ++round) {
    const auto number = [&](std::int64_t low) {
      return low + static_cast<std::int64_t>(random() % 9);
    };
    const std::array<Sample, 3> symbols{{{container.symbol(0, true), number(0)},
                                         {container.symbol(1, true), number(0)},
                                         {container.symbol(2, false), number(-4)}}};
    const Sample left = random_sample(random, symbols, 3);
    const Sample right = random_sample(random, symbols, 2);
    INFO(text(left.size), " and ", text(right.size));
    REQUIRE(evaluate(left.size, [&](SymbolId id) {
              return symbols[static_cast<std::size_t>(id)].value;
            }) == left.value);
    if (provably_at_most(left.size, right.size)) {
      ++proved;
      REQUIRE(left.value <= right.value);
    }
  }
  CHECK(proved > 400);
}

}  // namespace
}  // namespace hostjit::ir
