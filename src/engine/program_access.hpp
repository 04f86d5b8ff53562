// How the library reaches the body of a `Program`.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "hostjit/program.hpp"
#include "ir/function.hpp"

namespace hostjit {

// Never changed once a program holds it: an edit makes a new one.
struct ProgramBody {
  std::unique_ptr<const ir::Function> function;
  // A public `Value` holds a serial, which stays the same when an edit changes the value's id. Both
  // tables are empty where the serials are the ids.
  std::vector<std::uint64_t> serials = {};  // by id
  std::unordered_map<std::uint64_t, std::uint32_t> ids = {};
};

// Never the same twice, and above the id of any value.
std::uint64_t fresh_number() noexcept;

struct ProgramAccess {
  static Program make(std::unique_ptr<ir::Function> body);
  static Program make(std::shared_ptr<const ProgramBody> body, std::uint64_t identity) noexcept;
  // These two refuse an empty program.
  static const ir::Function& body(const Program& program);
  static const std::shared_ptr<const ProgramBody>& shared_body(const Program& program);
  static std::uint64_t identity(const Program& program) noexcept { return program.identity_; }
  static void set_identity(Program& program, std::uint64_t identity) noexcept {
    program.identity_ = identity;
  }
};

std::vector<Parameter> describe_parameters(const ir::Function& function);

// The value of a size, given values for its symbols by their names in IR text.
std::optional<std::int64_t> evaluate_by_name(const ir::Function& function, ir::Size size,
                                             const std::map<std::string, std::int64_t>& values);
std::string symbol_name(const ir::Function& function, ir::SymbolId symbol);

}  // namespace hostjit
