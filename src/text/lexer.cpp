#include "text/lexer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "hostjit/error.hpp"

namespace hostjit::text {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

bool is_name_character(char c) { return is_letter(c) || is_digit(c) || c == '.'; }

}  // namespace

Lexer::Lexer(const ir::Source& source) : source_(&source) { current_ = scan(); }

Token Lexer::peek_further() const { return Lexer(*this).scan(); }

Token Lexer::take() { return std::exchange(current_, scan()); }

bool Lexer::accept(std::string_view spelling) {
  const bool found = current_.is(spelling);
  if (found) {
    take();
  }
  return found;
}

void Lexer::expect(std::string_view spelling) {
  if (!accept(spelling)) {
    unexpected(fmt::format("'{}'", spelling));
  }
}

Token Lexer::expect(Token::Kind kind, std::string_view what) {
  if (current_.kind != kind) {
    unexpected(what);
  }
  return take();
}

void Lexer::fail(ir::Location location, std::string_view message) const {
  throw ProgramError(source_->render(location, message));
}

void Lexer::unexpected(std::string_view what) const {
  std::string found;
  if (current_.kind == Token::Kind::end || current_.kind == Token::Kind::string) {
    found = current_.kind == Token::Kind::end ? "the end of the text" : "a string";
  } else {
    const char* sigil = current_.kind == Token::Kind::value      ? "%"
                        : current_.kind == Token::Kind::function ? "@"
                                                                 : "";
    found = fmt::format("'{}{:.80}'", sigil, current_.text);
  }
  fail(current_.location, fmt::format("expected {}, but found {}", what, found));
}

std::string Lexer::string_value(const Token& token) const {
  const auto value = nlohmann::json::parse(token.text, nullptr, false);
  if (!value.is_string()) {
    fail(token.location, "this string has a bad escape or a control character, or is not UTF-8");
  }
  return value.get<std::string>();
}

char Lexer::at(std::size_t offset) const {
  return position_ + offset < source_->text.size() ? source_->text[position_ + offset] : '\0';
}

void Lexer::skip_blanks() {
  while (true) {
    if (at(0) == '/' && at(1) == '/') {
      position_ = std::min(source_->text.find('\n', position_), source_->text.size());
    } else if (at(0) == '\n') {
      line_start_ = ++position_;
      ++line_;
    } else if (at(0) == ' ' || at(0) == '\t') {
      ++position_;
    } else {
      return;
    }
  }
}

Token Lexer::scan() {
  skip_blanks();
  Token token{.location = {line_, static_cast<int>(position_ - line_start_ + 1)}};
  if (position_ == source_->text.size()) {
    return token;
  }
  std::size_t start = position_;
  const char first = at(0);
  if (first == '%' || first == '@') {
    token.kind = first == '%' ? Token::Kind::value : Token::Kind::function;
    start = ++position_;
    while (is_name_character(at(0))) {
      ++position_;
    }
    if (position_ == start) {
      fail(token.location,
           fmt::format("expected a name of letters, digits, '_' and '.' after '{}'", first));
    }
  } else if (is_letter(first)) {
    token.kind = Token::Kind::word;
    while (is_letter(at(0)) || is_digit(at(0))) {
      ++position_;
    }
  } else if (is_digit(first) || (first == '.' && is_digit(at(1)))) {
    token.kind = scan_number();
  } else if (first == '"') {
    token.kind = Token::Kind::string;
    scan_string(token.location);
  } else if (std::string_view("()[]{},:=+-*/?").find(first) != std::string_view::npos) {
    token.kind = Token::Kind::punctuation;
    position_ += first == '-' && at(1) == '>' ? 2 : 1;
  } else if (first > ' ' && first < '\x7F') {
    fail(token.location, fmt::format("unexpected character '{}'", first));
  } else {
    fail(token.location,
         fmt::format(
             "unexpected byte 0x{:02X}: IR text is UTF-8, and ASCII outside comments and strings",
             static_cast<unsigned char>(first)));
  }
  token.text = std::string_view(source_->text).substr(start, position_ - start);
  return token;
}

Token::Kind Lexer::scan_number() {
  const auto digits = [&] {
    while (is_digit(at(0))) {
      ++position_;
    }
  };
  digits();
  const std::size_t integer_end = position_;
  if (at(0) == '.') {
    ++position_;
    digits();
  }
  const std::size_t sign = at(1) == '+' || at(1) == '-' ? 1 : 0;
  if ((at(0) == 'e' || at(0) == 'E') && is_digit(at(1 + sign))) {
    position_ += 1 + sign;
    digits();
  }
  return position_ == integer_end ? Token::Kind::integer : Token::Kind::real;
}

void Lexer::scan_string(ir::Location location) {
  for (++position_; at(0) != '"'; position_ += at(0) == '\\' && at(1) != '\n' ? 2 : 1) {
    if (at(0) == '\n' || position_ >= source_->text.size()) {
      fail(location, "this string does not end on its line");
    }
  }
  ++position_;
}

bool is_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, is_name_character);
}

}  // namespace hostjit::text
