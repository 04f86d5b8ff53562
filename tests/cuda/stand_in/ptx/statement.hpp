// One instruction as written, and the decoders that choose its handler. A decoder takes the
// modifiers that it understands; one that is left over is an error, never ignored.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ptx/module.hpp"

namespace stand_in::ptx {

// An instruction with nothing special about it. `spelling` may hold modifiers: "mul.hi".
struct Row {
  std::string_view spelling;
  std::size_t operands;
  Handler run;
};

struct Statement {
  // Splits "ld.global.v4.f32".
  explicit Statement(std::string_view opcode);

  bool take(std::string_view modifier);
  // The position in `choices` of the modifier that was there.
  std::optional<std::uint16_t> take_one_of(std::initializer_list<std::string_view> choices);
  std::uint16_t need_one_of(std::initializer_list<std::string_view> choices);
  // Takes `.rn` and its like, `.ftz` and `.sat`.
  void take_float_modifiers();
  // Takes the first row that fits.
  bool take_row(std::span<const Row> rows);
  // Sets the handler, and checks the number of operands, counting each element of a vector.
  bool decode_as(Handler run, std::size_t operands);
  // Makes room for an operand that the text may leave out.
  void insert_operand(std::size_t position, Register value);

  std::string_view name;
  std::vector<std::string_view> modifiers;
  std::size_t operand_count = 0;
  std::size_t first_operand_size = 0;  // more than 1 for `{a, b}` and `p|q`
  Instruction instruction;
};

// Each returns false if the statement is not of its family.
bool decode_access(Statement& statement);
bool decode_collective(Statement& statement);
bool decode_comparison(Statement& statement);
bool decode_control(Statement& statement);
bool decode_conversion(Statement& statement);
bool decode_float(Statement& statement);
bool decode_integer(Statement& statement);

// Throws if no decoder understands all of it.
Instruction decode_statement(Statement& statement);

}  // namespace stand_in::ptx
