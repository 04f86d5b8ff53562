// Places in IR text, and messages that show them.
#pragma once

#include <string>
#include <string_view>

namespace hostjit::ir {

// Both count from 1. Line 0: the operation did not come from text.
struct Location {
  int line = 0;
  int column = 0;
};

struct Source {
  std::string name;
  std::string text;

  // `file:line:column: severity: message`, then the line itself and a caret.
  std::string render(Location location, std::string_view message,
                     std::string_view severity = "error") const;
};

}  // namespace hostjit::ir
