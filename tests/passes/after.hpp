// Passes are tested from text to text.
#pragma once

#include <string>
#include <vector>

#include "checks.hpp"
#include "passes/pipeline.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

namespace hostjit::test {

inline std::string after(const std::vector<std::string>& names, const std::string& program) {
  return text::print(*passes::run(*text::parse(program), names));
}

// The body's lines without their indentation, joined by "; ".
inline std::string body_after(const std::vector<std::string>& names, const std::string& program) {
  const std::string text = after(names, program);
  std::string body;
  for (std::size_t end = text.find('\n'); text.compare(end, 3, "\n}\n") != 0;) {
    const std::size_t begin = text.find_first_not_of(' ', end + 1);
    end = text.find('\n', begin);
    body += (body.empty() ? "" : "; ") + text.substr(begin, end - begin);
  }
  return body;
}

}  // namespace hostjit::test
