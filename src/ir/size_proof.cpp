// Proves inequalities between sizes, by bounds and by cases over minima and maxima.
#include <algorithm>

#include "ir/size_node.hpp"

namespace hostjit::ir {
namespace {

using Kind = Size::Kind;

constexpr int max_cases = 256;

bool non_negative(Size size, int& cases_left) {
  const Bounds bounds = bounds_of(size);
  if (bounds.low >= 0 || bounds.high < 0 || --cases_left < 0) {
    return bounds.low >= 0;
  }
  const auto holds = [&](Size alternative) { return non_negative(alternative, cases_left); };
  // Minima first: which operand of a maximum proves it may differ from case to case.
  if (const std::vector<Size> cases = alternatives(size, Kind::min); !cases.empty()) {
    return std::ranges::all_of(cases, holds);
  }
  return std::ranges::any_of(alternatives(size, Kind::max), holds);
}

}  // namespace

std::vector<Size> alternatives(Size size, Kind kind) {
  for (const Term& term : terms_of(size)) {
    if (term.factors.size() != 1) {
      continue;
    }
    const Size atom = term.factors.front();
    const bool extreme = atom.kind() == Kind::min || atom.kind() == Kind::max;
    if (!extreme || (atom.kind() == kind) != (term.coefficient > 0)) {
      continue;
    }
    const Size rest = size - atom * term.coefficient;
    std::vector<Size> cases;
    for (const Size operand : atom.operands()) {
      cases.push_back(rest + operand * term.coefficient);
    }
    return cases;
  }
  return {};
}

bool provably_at_most(Size left, Size right) {
  if (left.is_constant() && right.is_constant()) {
    return *left.constant() <= *right.constant();
  }
  // Every size that can be evaluated fits in 64 bits.
  if (left == right || bounds_of(left).high <= bounds_of(right).low) {
    return true;
  }
  try {
    int cases_left = max_cases;
    return non_negative(right - left, cases_left);
  } catch (const SizeError&) {
    return false;
  }
}

}  // namespace hostjit::ir
