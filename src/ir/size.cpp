// Arithmetic on sizes. A size is a polynomial over atoms: symbols, quotients, minima and maxima.
#include "ir/size.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/size_node.hpp"

namespace hostjit::ir {
namespace {

using Kind = Size::Kind;
using Terms = std::vector<Term>;

// A product of sums is multiplied out only up to this many terms.
constexpr std::size_t max_expansion = 16;

// An order that depends on structure alone, so that it is the same on every run and thread.
bool before(Size left, Size right) {
  if (left == right) {
    return false;
  }
  if (left.hash() != right.hash()) {
    return left.hash() < right.hash();
  }
  if (left.kind() != right.kind()) {
    return left.kind() < right.kind();
  }
  return std::ranges::lexicographical_compare(left.operands(), right.operands(), before);
}

Size intern(Kind kind, std::vector<Size> operands) {
  if (operands.size() == 1) {
    return operands.front();
  }
  Container* container = std::ranges::find(operands, false, &Size::is_constant)->node()->container;
  return container->intern(kind, std::move(operands));
}

Size from_term(Term term) {
  if (term.coefficient != 1 || term.factors.empty()) {
    term.factors.insert(term.factors.begin(), term.coefficient);
  }
  return intern(Kind::product, std::move(term.factors));
}

Size from_terms(Terms terms) {
  std::ranges::sort(terms, [](const Term& left, const Term& right) {
    return std::ranges::lexicographical_compare(left.factors, right.factors, before);
  });
  std::vector<Size> parts;
  for (auto term = terms.begin(); term != terms.end();) {
    Term merged = std::move(*term);
    for (++term; term != terms.end() && term->factors == merged.factors; ++term) {
      merged.coefficient = checked_add(merged.coefficient, term->coefficient);
    }
    if (merged.coefficient != 0) {
      parts.push_back(from_term(std::move(merged)));
    }
  }
  return parts.empty() ? Size(0) : intern(Kind::sum, std::move(parts));
}

Term term_of(Size part) {
  if (const auto constant = part.constant()) {
    return {*constant, {}};
  }
  if (part.kind() != Kind::product) {
    return {1, {part}};
  }
  const std::span<const Size> operands = part.operands();
  const auto coefficient = operands.front().constant();
  return {coefficient.value_or(1), {operands.begin() + (coefficient ? 1 : 0), operands.end()}};
}

Size add_terms(Size left, Size right) { return sum(std::array{left, right}); }

Size multiply_terms(Size left, Size right) {
  Terms left_terms = terms_of(left);
  Terms right_terms = terms_of(right);
  if (left_terms.size() > 1 && right_terms.size() > 1 &&
      left_terms.size() * right_terms.size() > max_expansion) {
    left_terms = {{1, {left}}};
    right_terms = {{1, {right}}};
  }
  Terms terms;
  for (const Term& first : left_terms) {
    for (const Term& second : right_terms) {
      Term& term =
          terms.emplace_back(Term{checked_multiply(first.coefficient, second.coefficient), {}});
      std::ranges::merge(first.factors, second.factors, std::back_inserter(term.factors), before);
    }
  }
  return from_terms(std::move(terms));
}

// One of the two is not a constant.
Size remembered(Size (*compute)(Size, Size), Size left, Size right) {
  return (left.is_constant() ? right : left).node()->container->remembered(compute, left, right);
}

std::optional<Size> exact_quotient(Size dividend, const Term& divisor) {
  Size quotient = 0;
  for (Term& term : terms_of(dividend)) {
    if (divisor.coefficient < 1 || term.coefficient % divisor.coefficient != 0) {
      return std::nullopt;
    }
    for (const Size factor : divisor.factors) {
      const auto found = std::ranges::find(term.factors, factor);
      if (found == term.factors.end()) {
        return std::nullopt;
      }
      term.factors.erase(found);
    }
    quotient = quotient + product(term.factors) * (term.coefficient / divisor.coefficient);
  }
  return quotient;
}

// Takes out the terms that the divisor divides, and cancels what the others have in common with it.
Size divide_by_constant(Size dividend, std::int64_t divisor) {
  Terms whole;
  Terms rest;
  std::int64_t common = divisor;
  for (Term& term : terms_of(dividend)) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, std::move(term.factors)});
      continue;
    }
    if (!term.factors.empty()) {
      common = std::gcd(common, term.coefficient % divisor);
    }
    rest.push_back(std::move(term));
  }
  for (Term& term : rest) {
    term.coefficient = checked_floor_div(term.coefficient, common);
  }
  const Size remainder = from_terms(std::move(rest));
  return from_terms(std::move(whole)) +
         (remainder.is_constant() ? Size(0)
                                  : intern(Kind::floor_div, {remainder, divisor / common}));
}

Size extreme(Kind kind, Size left, Size right) {
  const auto beats = [kind](Size winner, Size loser) {
    return kind == Kind::max ? provably_at_most(loser, winner) : provably_at_most(winner, loser);
  };
  if (beats(left, right)) {
    return left;
  }
  if (beats(right, left)) {
    return right;
  }
  const auto candidates = [kind](Size side) {
    std::vector<Size> found = alternatives(side, kind);
    return found.empty() ? std::vector{side} : found;
  };
  const auto drop_beaten = [&](std::vector<Size>& losers, const std::vector<Size>& winners) {
    std::erase_if(losers, [&](Size loser) {
      return std::ranges::any_of(winners, [&](Size winner) { return beats(winner, loser); });
    });
  };
  // Those of one side were compared with each other when it was made.
  std::vector<Size> kept = candidates(left);
  std::vector<Size> added = candidates(right);
  drop_beaten(added, kept);
  drop_beaten(kept, added);
  kept.insert(kept.end(), added.begin(), added.end());
  std::ranges::sort(kept, before);
  return intern(kind, std::move(kept));
}

Size apply(Kind kind, Size left, Size right) {
  switch (kind) {
    case Kind::sum:
      return left + right;
    case Kind::product:
      return left * right;
    case Kind::floor_div:
      return floor_div(left, right);
    default:
      return extreme(kind, left, right);
  }
}

[[noreturn]] void overflow() { throw SizeError("a size overflows 64 bits"); }

}  // namespace

std::int64_t checked_add(std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(left, right, &result)) {
    overflow();
  }
  return result;
}

std::int64_t checked_multiply(std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) {
    overflow();
  }
  return result;
}

std::int64_t checked_floor_div(std::int64_t dividend, std::int64_t divisor) {
  if (divisor < 1) {
    throw SizeError("a size is divided by a number that is not positive");
  }
  return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

std::vector<Term> terms_of(Size size) {
  Terms terms;
  if (size.kind() == Kind::sum) {
    std::ranges::transform(size.operands(), std::back_inserter(terms), term_of);
  } else if (size != 0) {
    terms.push_back(term_of(size));
  }
  return terms;
}

Size operator+(Size left, Size right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_add(*left.constant(), *right.constant());
  }
  if (left == 0 || right == 0) {
    return left == 0 ? right : left;
  }
  return remembered(add_terms, left, right);
}

Size operator-(Size left, Size right) { return left == right ? 0 : left + right * -1; }

Size operator*(Size left, Size right) {
  if (left.is_constant() && right.is_constant()) {
    return checked_multiply(*left.constant(), *right.constant());
  }
  if (left == 1 || right == 1) {
    return left == 1 ? right : left;
  }
  return remembered(multiply_terms, left, right);
}

Size floor_div(Size dividend, Size divisor) {
  if (const auto constant = divisor.constant()) {
    // This also refuses a divisor below one.
    const Size quotient = checked_floor_div(dividend.constant().value_or(0), *constant);
    if (dividend.is_constant()) {
      return quotient;
    }
    // What is left of the constant term then lies in [0, divisor).
    const Terms terms = terms_of(dividend);
    const std::int64_t whole =
        terms.front().factors.empty() ? checked_floor_div(terms.front().coefficient, *constant) : 0;
    return divide_by_constant(dividend - Size(whole) * divisor, *constant) + whole;
  }
  if (dividend == divisor) {
    return 1;
  }
  const auto quotient = exact_quotient(dividend, term_of(divisor));
  return quotient ? *quotient : intern(Kind::floor_div, {dividend, divisor});
}

Size min(Size left, Size right) { return extreme(Kind::min, left, right); }

Size max(Size left, Size right) { return extreme(Kind::max, left, right); }

Size sum(std::span<const Size> parts) {
  Terms terms;
  for (const Size part : parts) {
    std::ranges::move(terms_of(part), std::back_inserter(terms));
  }
  return from_terms(std::move(terms));
}

Size product(std::span<const Size> factors) {
  // From the back, as strides are built, so that the two share their partial products.
  return std::accumulate(factors.rbegin(), factors.rend(), Size(1), std::multiplies<>());
}

Size substitute(Size size, const std::function<Size(SymbolId)>& replacement) {
  if (size.is_constant()) {
    return size;
  }
  if (size.kind() == Kind::symbol) {
    return replacement(size.symbol());
  }
  std::vector<Size> operands;
  operands.reserve(size.operands().size());
  for (const Size operand : size.operands()) {
    operands.push_back(substitute(operand, replacement));
  }
  if (std::ranges::equal(operands, size.operands())) {
    return size;
  }
  if (size.kind() == Kind::sum) {
    return sum(operands);
  }
  return std::accumulate(operands.begin() + 1, operands.end(), operands.front(),
                         [&](Size left, Size right) { return apply(size.kind(), left, right); });
}

std::int64_t evaluate(Size size, const std::function<std::int64_t(SymbolId)>& value_of) {
  if (const auto constant = size.constant()) {
    return *constant;
  }
  if (size.kind() == Kind::symbol) {
    return value_of(size.symbol());
  }
  Size result = evaluate(size.operands().front(), value_of);
  for (const Size operand : size.operands().subspan(1)) {
    result = apply(size.kind(), result, evaluate(operand, value_of));
  }
  return *result.constant();
}

}  // namespace hostjit::ir
