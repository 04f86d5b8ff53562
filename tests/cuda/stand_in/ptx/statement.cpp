#include "ptx/statement.hpp"

#include <algorithm>

#include "failure.hpp"
#include "ptx/tokens.hpp"

namespace stand_in::ptx {
namespace {

std::string_view take_part(std::string_view& text) {
  const std::string_view part = text.substr(0, text.find('.'));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

}  // namespace

Statement::Statement(std::string_view opcode) : name(take_part(opcode)) {
  bool is_first_type = true;
  while (!opcode.empty()) {
    const std::string_view part = take_part(opcode);
    if (const auto type = type_named(part)) {
      instruction.type = *type;
      instruction.result_type = is_first_type ? *type : instruction.result_type;
      is_first_type = false;
    } else {
      modifiers.push_back(part);
    }
  }
}

bool Statement::take(std::string_view modifier) { return std::erase(modifiers, modifier) != 0; }

std::optional<std::uint16_t> Statement::take_one_of(
    std::initializer_list<std::string_view> choices) {
  std::uint16_t position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) {
      return position;
    }
    ++position;
  }
  return std::nullopt;
}

std::uint16_t Statement::need_one_of(std::initializer_list<std::string_view> choices) {
  const auto choice = take_one_of(choices);
  if (!choice) {
    fail(Status::invalid_ptx, "'{}' needs a modifier such as .{}", name, *choices.begin());
  }
  return *choice;
}

void Statement::take_float_modifiers() {
  instruction.rounding = static_cast<Rounding>(take_one_of({"rn", "rz", "rm", "rp"}).value_or(0));
  instruction.flush = take("ftz");
  instruction.saturate = take("sat");
}

bool Statement::take_row(std::span<const Row> rows) {
  for (const Row& row : rows) {
    std::string_view rest = row.spelling;
    if (!rest.starts_with(name) || take_part(rest) != name) {
      continue;
    }
    const std::vector<std::string_view> all = modifiers;
    bool fits = true;
    while (fits && !rest.empty()) {
      fits = take(take_part(rest));
    }
    if (fits) {
      return decode_as(row.run, row.operands);
    }
    modifiers = all;
  }
  return false;
}

bool Statement::decode_as(Handler run, std::size_t operands) {
  if (operand_count != operands) {
    fail(Status::invalid_ptx, "'{}' takes {} operands here, not {}", name, operands, operand_count);
  }
  instruction.run = run;
  return true;
}

void Statement::insert_operand(std::size_t position, Register value) {
  const auto moved = std::span(instruction.operands).subspan(position);
  std::shift_right(moved.begin(), moved.end(), 1);
  moved[0] = value;
  const unsigned before = instruction.negated & ((1U << position) - 1);
  instruction.negated = static_cast<std::uint16_t>(before | (instruction.negated - before) << 1);
  ++operand_count;
}

Instruction decode_statement(Statement& statement) {
  if (!(decode_control(statement) || decode_access(statement) || decode_comparison(statement) ||
        decode_conversion(statement) || decode_collective(statement) ||
        (statement.instruction.type.is_float() ? decode_float(statement)
                                               : decode_integer(statement)))) {
    fail(Status::invalid_ptx, "the stand-in does not know this form of '{}'", statement.name);
  }
  if (!statement.modifiers.empty()) {
    fail(Status::invalid_ptx, "the stand-in does not know .{} on '{}'", statement.modifiers[0],
         statement.name);
  }
  return statement.instruction;
}

}  // namespace stand_in::ptx
