// The interned form of a size, for the files that implement sizes.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "ir/size.hpp"

namespace hostjit::ir {

// The values that a size can take. The extremes of `int64_t` stand for no bound.
struct Bounds {
  static constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  static constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();

  std::int64_t low = lowest;
  std::int64_t high = highest;
};

struct SizeNode {
  Size::Kind kind;
  Container* container;
  SymbolId symbol = 0;
  std::vector<Size> operands;
  Bounds bounds;
  std::vector<SymbolId> symbols;
  std::int64_t length = 1;
  int depth = 1;
  std::size_t hash = 0;
};

Bounds bounds_of(Size size);

std::int64_t checked_add(std::int64_t left, std::int64_t right);
std::int64_t checked_multiply(std::int64_t left, std::int64_t right);
std::int64_t checked_floor_div(std::int64_t dividend, std::int64_t divisor);

// If `size` is `rest + c * extreme`, and so equals the `kind` (min or max) of several simpler
// sizes, those sizes. Otherwise none.
std::vector<Size> alternatives(Size size, Size::Kind kind);

}  // namespace hostjit::ir
