// The sizes in a parameter's type, read from its text, and what a real shape says about them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hostjit::cli {

// Keys are spelled as in IR text: "B", "%n".
using Sizes = std::map<std::string, std::int64_t>;

// "2*B" and "min(N, 4)" for "f32[2*B, min(N, 4)]".
std::vector<std::string> size_texts(std::string_view type);

// The size symbols, without the `%` values.
std::vector<std::string> symbols_in(std::string_view size);

// slope * unknown + constant, where the slope is zero if nothing is unknown.
struct LinearSize {
  std::string unknown;
  std::int64_t slope = 0;
  std::int64_t constant = 0;

  // The value of the unknown, not negative, that gives this size.
  std::optional<std::int64_t> solve(std::int64_t size) const;
};

// Nothing, unless the size is a sum of products that is linear in at most one unknown name.
std::optional<LinearSize> linear_size(std::string_view size, const Sizes& known);

}  // namespace hostjit::cli
