// What many tests need: the message of a refusal, and searching in text.
#pragma once

#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "hostjit/error.hpp"

namespace hostjit::test {

// The message of the `Expected` that `work` throws, or "no error".
template <typename Expected = Error, typename Work>
std::string refusal(const Work& work) {
  try {
    work();
  } catch (const Expected& error) {
    return error.what();
  }
  return "no error";
}

inline int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos;
       at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

inline void check_contains(const std::string& text, const std::string& part) {
  INFO("wanted: ", part, "\nin: ", text);
  CHECK(occurrences(text, part) > 0);
}

// The start of the message for a fault on the line of `program` that says `// here`.
inline std::string marked_place(std::string_view program) {
  return "<text>:" +
         std::to_string(1 + occurrences(program.substr(0, program.find("// here")), "\n")) + ":";
}

inline std::string repeated(std::string_view text, int count) {
  std::string result;
  for (; count > 0; --count) {
    result += text;
  }
  return result;
}

}  // namespace hostjit::test
