#include "sizes.hpp"

#include <algorithm>
#include <charconv>

namespace hostjit::cli {
namespace {

constexpr std::string_view punctuation = " +-*/(),?";

// Names, numbers and single marks.
std::vector<std::string> tokens_of(std::string_view size) {
  std::vector<std::string> tokens;
  while (!size.empty()) {
    const std::size_t length =
        std::clamp<std::size_t>(size.find_first_of(punctuation), 1, size.size());
    if (size.front() != ' ') {
      tokens.emplace_back(size.substr(0, length));
    }
    size.remove_prefix(length);
  }
  return tokens;
}

bool is_mark(const std::string& token) { return punctuation.find(token[0]) != punctuation.npos; }

std::optional<std::int64_t> integer_in(const std::string& token) {
  std::int64_t value = 0;
  const bool valid =
      std::from_chars(token.data(), token.data() + token.size(), value).ec == std::errc();
  return valid ? std::optional(value) : std::nullopt;
}

struct Term {
  std::int64_t coefficient = 1;
  std::vector<std::string> unknowns;
};

std::optional<std::vector<Term>> terms_of(std::string_view size, const Sizes& known) {
  std::vector<Term> terms{{.coefficient = size.starts_with('-') ? 0 : 1}};
  for (const std::string& token : tokens_of(size)) {
    Term& term = terms.back();
    const auto named = known.find(token);
    if (token == "+" || token == "-") {
      terms.push_back({.coefficient = token == "+" ? 1 : -1});
    } else if (const auto value = named != known.end() ? named->second : integer_in(token)) {
      if (__builtin_mul_overflow(term.coefficient, *value, &term.coefficient)) {
        return std::nullopt;
      }
    } else if (!is_mark(token)) {
      term.unknowns.push_back(token);
    } else if (token != "*") {
      return std::nullopt;
    }
  }
  return terms;
}

}  // namespace

std::vector<std::string> size_texts(std::string_view type) {
  const std::size_t open = type.find('[');
  if (open == std::string_view::npos || type[open + 1] == ']') {
    return {};
  }
  std::vector<std::string> sizes(1);
  int depth = 0;
  for (const char letter : type.substr(open + 1, type.rfind(']') - open - 1)) {
    depth += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
    if (letter == ',' && depth == 0) {
      sizes.emplace_back();
    } else if (letter != ' ' || !sizes.back().empty()) {
      sizes.back() += letter;
    }
  }
  return sizes;
}

std::vector<std::string> symbols_in(std::string_view size) {
  const std::vector tokens = tokens_of(size);
  std::vector<std::string> symbols;
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    const std::string& token = tokens[index];
    const bool is_function = index + 1 < tokens.size() && tokens[index + 1] == "(";
    if (!is_mark(token) && !integer_in(token) && !token.starts_with('%') && !is_function) {
      symbols.push_back(token);
    }
  }
  return symbols;
}

std::optional<std::int64_t> LinearSize::solve(std::int64_t size) const {
  std::int64_t rest = 0;
  if (slope == 0 || __builtin_sub_overflow(size, constant, &rest) || rest % slope != 0 ||
      rest / slope < 0) {
    return std::nullopt;
  }
  return rest / slope;
}

std::optional<LinearSize> linear_size(std::string_view size, const Sizes& known) {
  const std::optional terms = terms_of(size, known);
  if (!terms) {
    return std::nullopt;
  }
  LinearSize linear;
  for (const auto& [coefficient, unknowns] : *terms) {
    if (linear.unknown.empty() && !unknowns.empty()) {
      linear.unknown = unknowns[0];
    }
    const bool is_linear = unknowns.empty() || unknowns == std::vector{linear.unknown};
    std::int64_t& sum = unknowns.empty() ? linear.constant : linear.slope;
    if (!is_linear || __builtin_add_overflow(sum, coefficient, &sum)) {
      return std::nullopt;
    }
  }
  return linear;
}

}  // namespace hostjit::cli
