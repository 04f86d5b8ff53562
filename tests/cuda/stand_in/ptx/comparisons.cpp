// `setp` and `set`. A comparison is the set of relations for which it holds.
#include <utility>

#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

enum Relation : std::uint16_t { less = 1, equal = 2, greater = 4, unordered = 8 };

// In `Instruction::secondary`.
enum Combination : std::uint16_t { both, either, one, alone };

constexpr std::pair<std::string_view, std::uint16_t> comparisons[] = {
    {"eq", equal},
    {"ne", less | greater},
    {"lt", less},
    {"le", less | equal},
    {"gt", greater},
    {"ge", greater | equal},
    {"lo", less},
    {"ls", less | equal},
    {"hi", greater},
    {"hs", greater | equal},
    {"equ", unordered | equal},
    {"neu", unordered | less | greater},
    {"ltu", unordered | less},
    {"leu", unordered | less | equal},
    {"gtu", unordered | greater},
    {"geu", unordered | greater | equal},
    {"num", less | equal | greater},
    {"nan", unordered},
};

template <typename Number>
Relation relation(Number left, Number right) {
  return left < right ? less : left > right ? greater : left == right ? equal : unordered;
}

// The operands are two results, two sources, and the predicate to combine with.
bool holds(Step step, int lane) {
  const Type type = step.instruction.type;
  const Relation found = type.is_float()    ? relation(step.real(2, lane), step.real(3, lane))
                         : type.is_signed() ? relation(step.signed_value(2), step.signed_value(3))
                                            : relation(step.value(2), step.value(3));
  return (step.instruction.mode & found) != 0;
}

bool combined(Step step, bool truth) {
  switch (step.instruction.secondary) {
    case both:
      return truth && step.truth(4);
    case either:
      return truth || step.truth(4);
    case one:
      return truth != step.truth(4);
    default:
      return truth;
  }
}

void set_predicates(Step step) {
  const bool first = holds(step, 0);
  const bool second = combined(step, step.instruction.type.lanes == 2 ? holds(step, 1) : !first);
  step.set(combined(step, first));
  step.raw(1) = second;
}

void set_value(Step step) {
  const Type type = step.instruction.result_type;
  const int lanes = step.instruction.type.lanes;
  const int width = lanes == 2 ? 16 : type.width;
  const Word truth =
      type.is_float() ? encode(1, type.format()) : type.mask() >> (type.width - width);
  Word result = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    result |= combined(step, holds(step, lane)) ? truth << (lane * width) : 0;
  }
  step.set(result);
}

}  // namespace

bool decode_comparison(Statement& statement) {
  if (statement.name != "setp" && statement.name != "set") {
    return false;
  }
  Instruction& instruction = statement.instruction;
  instruction.flush = statement.take("ftz");
  instruction.secondary = statement.take_one_of({"and", "or", "xor"}).value_or(alone);
  if (statement.first_operand_size == 1) {
    statement.insert_operand(1, sink_register);
  }
  for (const auto& [name, relations] : comparisons) {
    if (statement.take(name)) {
      instruction.mode = relations;
      return statement.decode_as(statement.name == "set" ? set_value : set_predicates,
                                 instruction.secondary == alone ? 4 : 5);
    }
  }
  return false;
}

}  // namespace stand_in::ptx
