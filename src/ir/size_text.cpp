// Writes sizes as IR text.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "ir/size.hpp"

namespace hostjit::ir {
namespace {

using Kind = Size::Kind;
using NameOf = std::function<std::string(SymbolId)>;

// As an operand of `*` or `/`.
std::string tight(Size size, const NameOf& name_of) {
  const bool loose =
      size.kind() == Kind::sum || size.kind() == Kind::product || size.kind() == Kind::floor_div;
  return loose ? fmt::format("({})", to_string(size, name_of)) : to_string(size, name_of);
}

std::string polynomial(Size size, const NameOf& name_of) {
  // Whether it is the constant term, whether it is subtracted, its factors, and its coefficient.
  std::vector<std::tuple<bool, bool, std::string, std::int64_t>> terms;
  for (const Term& term : terms_of(size)) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const Size factor : term.factors) {
      factors.push_back(tight(factor, name_of));
    }
    std::ranges::sort(factors);
    terms.emplace_back(factors.empty(), term.coefficient < 0,
                       fmt::to_string(fmt::join(factors, "*")), term.coefficient);
  }
  std::ranges::sort(terms);
  std::string text;
  for (const auto& [constant, negative, factors, coefficient] : terms) {
    const std::string magnitude = std::to_string(coefficient).substr(negative ? 1 : 0);
    if (text.empty()) {
      text = negative ? "-" : "";
    } else {
      text += negative ? " - " : " + ";
    }
    if (constant) {
      text += magnitude;
    } else {
      text += magnitude == "1" ? factors : fmt::format("{}*{}", magnitude, factors);
    }
  }
  return text;
}

}  // namespace

std::string to_string(Size size, const NameOf& name_of) {
  switch (size.kind()) {
    case Kind::constant:
      return std::to_string(*size.constant());
    case Kind::symbol:
      return name_of(size.symbol());
    case Kind::sum:
    case Kind::product:
      return polynomial(size, name_of);
    case Kind::floor_div:
      // Bare, the parser would take it for a fraction.
      return fmt::format("{} / {}",
                         size.operands()[0] == 1 ? "(1)" : tight(size.operands()[0], name_of),
                         tight(size.operands()[1], name_of));
    case Kind::min:
    case Kind::max:
      break;
  }
  std::vector<std::string> operands;
  for (const Size operand : size.operands()) {
    operands.push_back(to_string(operand, name_of));
  }
  std::ranges::sort(operands);
  return fmt::format("{}({})", size.kind() == Kind::min ? "min" : "max", fmt::join(operands, ", "));
}

}  // namespace hostjit::ir
