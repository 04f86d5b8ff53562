#include "ir/source.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace hostjit::ir {
namespace {

// Of a longer line, only this many bytes on each side of the column are shown.
constexpr std::size_t reach = 160;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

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
  std::size_t begin = column > reach ? column - reach : 0;
  std::size_t end = std::min(column + reach, line.size());
  while (begin < column && continues_character(line[begin])) {
    ++begin;
  }
  while (end < line.size() && continues_character(line[end])) {
    ++end;
  }
  std::string shown(line.substr(begin, end - begin));
  // Control characters would act on the terminal.
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c != '\t' && (c < ' ' || c == 0x7F); }, '?');
  std::string indent;
  for (const char byte : line.substr(begin, column - begin)) {
    if (!continues_character(byte)) {
      indent += byte == '\t' ? '\t' : ' ';
    }
  }
  return fmt::format("{}:{}:{}: {}: {}\n{}\n{}^", name, location.line, location.column, severity,
                     message, shown, indent);
}

}  // namespace hostjit::ir
