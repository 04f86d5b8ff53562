// Declarations and function bodies: the part of the parser that turns names into registers.
#pragma once

#include <cstddef>
#include <map>
#include <string_view>

#include "ptx/module.hpp"
#include "ptx/tokens.hpp"

namespace stand_in::ptx {

struct Declaration {
  std::string_view name;
  Type type;
  std::size_t size = 0;  // 0 for `name[]`
  std::size_t alignment = 0;
};

// What follows the state space: `.align 8 .b8 name[64]`.
Declaration parse_declaration(Tokens& tokens);

// Extends `used` bytes by the variable.
Slot place(const Declaration& variable, std::size_t& used);

struct Symbol {
  enum class Kind : std::uint8_t { address, shared, local, function };

  Kind kind;
  Word value;  // an address, a number in the module, or an offset in the frame
  std::size_t size = 0;
};

using Symbols = std::map<std::string_view, Symbol>;

// Parses from after the opening brace to after the closing one.
void parse_body(Tokens& tokens, Module& module, const Symbols& globals, Symbols parameters,
                Function& function);

}  // namespace stand_in::ptx
