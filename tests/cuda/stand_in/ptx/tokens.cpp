#include "ptx/tokens.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "failure.hpp"

namespace stand_in::ptx {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '$' ||
         letter == '%' || letter == '.';
}

std::size_t token_length(std::string_view text) {
  if (text.starts_with('"')) {
    return std::min(text.find('"', 1), text.size() - 1) + 1;
  }
  const bool is_decimal =
      text.size() > 1 && is_digit(text[0]) && (text[0] != '0' || text[1] == '.');
  std::size_t length = 0;
  while (length < text.size()) {
    const bool is_exponent_sign = is_decimal && (text[length] == '-' || text[length] == '+') &&
                                  (text[length - 1] == 'e' || text[length - 1] == 'E');
    if (is_in_word(text[length]) || is_exponent_sign) {
      ++length;
    } else if (text.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return std::max(length, std::min<std::size_t>(text.size(), 1));
}

template <typename Number, typename... Base>
Number number(std::string_view digits, Base... base) {
  Number value{};
  const char* end = digits.data() + digits.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end` bounds it
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base...);
  if (error != std::errc() || stop != end) {
    fail(Status::invalid_ptx, "expected a number, not '{}'", digits);
  }
  return value;
}

}  // namespace

void Tokens::skip_space() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
    } else if (std::isspace(static_cast<unsigned char>(rest_[0])) == 0) {
      return;
    }
    line_ += static_cast<int>(std::count(rest_.begin(), rest_.begin() + length, '\n'));
    rest_.remove_prefix(length);
  }
}

std::string_view Tokens::next() {
  taken_line_ = line_;
  skip_space();
  const std::string_view following = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(following.size());
  return std::exchange(current_, following);
}

bool Tokens::take(std::string_view token) {
  const bool found = current_ == token;
  if (found) {
    next();
  }
  return found;
}

void Tokens::expect(std::string_view token) {
  if (!take(token)) {
    fail(Status::invalid_ptx, "expected '{}', not '{}'", token, current_);
  }
}

std::string_view Tokens::name() {
  const std::string_view word = next();
  if (word.empty() || !is_in_word(word[0]) || is_digit(word[0]) ||
      word.find('.') != std::string_view::npos) {
    fail(Status::invalid_ptx, "'{}' is not a name", word);
  }
  return word;
}

bool Tokens::at_literal() const {
  return current_ == "-" || (!current_.empty() && is_digit(current_[0]));
}

Word Tokens::literal(Type type) {
  const bool negative = take("-");
  std::string_view word = next();
  const int radix = word.size() > 2 && word[0] == '0' ? std::tolower(word[1]) : 0;
  const Format wanted = type.width == 32 ? f32 : f64;
  if (radix == 'f' || radix == 'd') {
    const auto bits = number<Word>(word.substr(2), 16);
    const Format written = radix == 'f' ? f32 : f64;
    return (written == wanted ? bits : encode(decode(bits, written), wanted)) ^
           (Word{negative} << (wanted.width() - 1));
  }
  if (radix != 'x' && word.find_first_of(".eE") != std::string_view::npos) {
    return encode(number<double>(word) * (negative ? -1 : 1), wanted);
  }
  require(!type.is_float(), "an integer where a float is needed", Status::invalid_ptx);
  word.remove_suffix(word.ends_with('U') ? 1 : 0);
  const Word value = radix == 'x'   ? number<Word>(word.substr(2), 16)
                     : radix == 'b' ? number<Word>(word.substr(2), 2)
                                    : number<Word>(word, word.starts_with('0') ? 8 : 10);
  return negative ? -value : value;
}

void Tokens::skip_line() {
  for (const int line = taken_line_; line_ == line && !current_.empty();) {
    next();
  }
}

std::optional<Type> type_named(std::string_view name) {
  using enum Type::Kind;
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"b8", {bits, 8}},
      {"b16", {bits, 16}},
      {"b32", {bits, 32}},
      {"b64", {bits, 64}},
      {"u8", {unsigned_integer, 8}},
      {"u16", {unsigned_integer, 16}},
      {"u32", {unsigned_integer, 32}},
      {"u64", {unsigned_integer, 64}},
      {"s8", {signed_integer, 8}},
      {"s16", {signed_integer, 16}},
      {"s32", {signed_integer, 32}},
      {"s64", {signed_integer, 64}},
      {"u16x2", {unsigned_integer, 16, 2}},
      {"s16x2", {signed_integer, 16, 2}},
      {"f16", {ieee, 16}},
      {"f32", {ieee, 32}},
      {"f64", {ieee, 64}},
      {"f16x2", {ieee, 16, 2}},
      {"f32x2", {ieee, 32, 2}},
      {"bf16", {brain, 16}},
      {"bf16x2", {brain, 16, 2}},
      {"pred", {predicate, 1}},
  };
  for (const auto& [known, type] : types) {
    if (known == name) {
      return type;
    }
  }
  return std::nullopt;
}

}  // namespace stand_in::ptx
