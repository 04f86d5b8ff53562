#include "ir/source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace hostjit::ir {
namespace {

// Of a longer line, only this many bytes on each side of the column are shown.
constexpr std::size_t reach = 160;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

// The length of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) {
    return 1;
  }
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length ||
      !std::ranges::all_of(text.substr(1, length - 1), continues_character)) {
    return 0;
  }
  // These rule out overlong forms, surrogates and what lies beyond U+10FFFF.
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const int second = static_cast<unsigned char>(text[1]);
  return second >= least && second <= most ? length : 0;
}

// With '?' for each control character, which would act on the terminal, and for each byte that is
// not UTF-8, which would break whatever decodes the message.
std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const bool control = first != '\t' && (first < ' ' || first == 0x7F);
    const std::size_t length = control ? 0 : character_length(text);
    shown += length == 0 ? "?" : text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

std::string_view line_of(std::string_view text, int line) {
  for (; line > 1 && text.find('\n') != std::string_view::npos; --line) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

std::string Source::render(Location location, std::string_view message,
                           std::string_view severity) const {
  if (location.line == 0) {
    return fmt::format("{}: {}: {}", name, severity, message);
  }
  const std::string_view line = line_of(text, location.line);
  const std::size_t column = std::min(static_cast<std::size_t>(location.column - 1), line.size());
  const std::size_t begin = column > reach ? column - reach : 0;
  const std::string before = printable(line.substr(begin, column - begin));
  const std::string shown = before + printable(line.substr(column, reach));
  std::string indent;
  for (const char byte : before) {
    if (!continues_character(byte)) {
      indent += byte == '\t' ? '\t' : ' ';
    }
  }
  return fmt::format("{}:{}:{}: {}: {}\n{}\n{}^", name, location.line, location.column, severity,
                     message, shown, indent);
}

}  // namespace hostjit::ir
