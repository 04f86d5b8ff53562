// How the library reaches the body of a `Program`.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "hostjit/program.hpp"
#include "ir/function.hpp"

namespace hostjit {

struct ProgramAccess {
  static Program make(std::unique_ptr<ir::Function> body);
  // Refuses an empty program.
  static const ir::Function& body(const Program& program);
};

// The value of a size, given values for its symbols by their names in IR text.
std::optional<std::int64_t> evaluate_by_name(const ir::Function& function, ir::Size size,
                                             const std::map<std::string, std::int64_t>& values);
std::string symbol_name(const ir::Function& function, ir::SymbolId symbol);

}  // namespace hostjit
