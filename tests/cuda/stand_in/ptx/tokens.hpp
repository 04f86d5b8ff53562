// PTX text as a sequence of words, strings and punctuation.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "ptx/module.hpp"

namespace stand_in::ptx {

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { next(); }

  // Empty at the end.
  std::string_view peek() const { return current_; }
  std::string_view next();
  bool take(std::string_view token);
  void expect(std::string_view token);
  std::string_view name();
  // A literal, as the bits of a value of `type`.
  Word literal(Type type = {});
  bool at_literal() const;
  void skip_line();
  // Of the last token taken.
  int line() const { return taken_line_; }

 private:
  void skip_space();

  std::string_view rest_;
  std::string_view current_;
  int line_ = 1;
  int taken_line_ = 1;
};

// For "u32" or "bf16x2".
std::optional<Type> type_named(std::string_view name);

}  // namespace stand_in::ptx
