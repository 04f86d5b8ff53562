// Splits IR text into tokens. Line ends, other white space and `//` comments only separate them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/source.hpp"

namespace hostjit::text {

struct Token {
  enum class Kind : std::uint8_t { end, word, value, function, integer, real, string, punctuation };

  Kind kind = Kind::end;
  // As written, but without the `%` of a value or the `@` of a function.
  std::string_view text;
  ir::Location location;

  bool is(std::string_view spelling) const {
    return (kind == Kind::word || kind == Kind::punctuation) && text == spelling;
  }
};

class Lexer {
 public:
  explicit Lexer(const ir::Source& source);

  const Token& peek() const { return current_; }
  // The token after `peek()`.
  Token peek_further() const;
  Token take();
  // Takes the next token if it is this word or punctuation.
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  Token expect(Token::Kind kind, std::string_view what);

  [[noreturn]] void fail(ir::Location location, std::string_view message) const;
  // "expected WHAT, but found …", at the next token.
  [[noreturn]] void unexpected(std::string_view what) const;

  // What a string token stands for. Strings are written as in JSON.
  std::string string_value(const Token& token) const;

 private:
  char at(std::size_t offset) const;
  void skip_blanks();
  Token scan();
  Token::Kind scan_number();
  void scan_string(ir::Location location);

  const ir::Source* source_;
  std::size_t position_ = 0;
  std::size_t line_start_ = 0;
  int line_ = 1;
  Token current_;
};

// Whether `name` can follow `%` or `@`.
bool is_name(std::string_view name);

}  // namespace hostjit::text
