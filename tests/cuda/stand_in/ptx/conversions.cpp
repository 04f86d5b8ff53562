// `cvt`, between any two types.
#include <algorithm>
#include <cmath>

#include "failure.hpp"
#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

using Wide = __int128;

// Bits of `Instruction::mode`.
constexpr std::uint16_t to_whole = 1;
constexpr std::uint16_t rectifies = 2;
constexpr std::uint16_t stays_finite = 4;

Word clamped(Wide value, Type type) {
  const Wide most = type.is_signed() ? type.mask() >> 1 : type.mask();
  return static_cast<Word>(std::clamp(value, type.is_signed() ? -most - 1 : 0, most));
}

double whole(double value, Rounding rounding) {
  return rounding == Rounding::nearest ? std::nearbyint(value)
         : rounding == Rounding::zero  ? std::trunc(value)
         : rounding == Rounding::down  ? std::floor(value)
                                       : std::ceil(value);
}

// `.ftz` concerns only `f32`.
double source(Step step, std::size_t operand) {
  const Type type = step.instruction.type;
  return type.width == 32 ? step.real(operand) : decode(step.raw(operand), type.format());
}

void integer_to_integer(Step step) { step.set(step.instruction.result_type.extend(step.value(1))); }

void integer_to_saturated(Step step) {
  step.set(clamped(step.instruction.type.is_signed() ? Wide{step.signed_value(1)} : step.value(1),
                   step.instruction.result_type));
}

void integer_to_float(Step step) {
  const Instruction& instruction = step.instruction;
  const bool negative = instruction.type.is_signed() && step.signed_value(1) < 0;
  step.set(encode_integer(negative, negative ? -step.value(1) : step.value(1),
                          instruction.result_type.format(), instruction.rounding));
}

// NaN gives 0, but only the top bit when either type is 64 bits wide.
void float_to_integer(Step step) {
  const Type type = step.instruction.result_type;
  const double value = whole(source(step, 1), step.instruction.rounding);
  if (std::isnan(value)) {
    const bool is_wide = type.width == 64 || step.instruction.type.width == 64;
    step.set(is_wide ? type.extend(Word{1} << (type.width - 1)) : 0);
  } else {
    step.set(clamped(static_cast<Wide>(std::clamp(value, -0x1p65, 0x1p65)), type));
  }
}

// Of two sources, the first fills the upper lane.
void float_to_float(Step step) {
  Instruction instruction = step.instruction;
  const Type type = instruction.result_type;
  instruction.flush &= type.width == 32;
  Word result = 0;
  for (std::size_t operand = 1; operand <= type.lanes; ++operand) {
    double value = source(step, operand);
    value = (instruction.mode & to_whole) != 0 ? whole(value, instruction.rounding) : value;
    value = (instruction.mode & rectifies) != 0 && value < 0 ? 0 : value;
    Word bits = float_result(instruction, value);
    bits -= (instruction.mode & stays_finite) != 0 && std::isinf(decode(bits, type.format()));
    result |= bits << (type.width * (type.lanes - operand));
  }
  step.set(result);
}

}  // namespace

bool decode_conversion(Statement& statement) {
  if (statement.name != "cvt") {
    return false;
  }
  Instruction& instruction = statement.instruction;
  const bool from_float = instruction.type.is_float();
  const bool to_float = instruction.result_type.is_float();
  if (!from_float && !to_float) {
    return statement.decode_as(statement.take("sat") ? integer_to_saturated : integer_to_integer,
                               2);
  }
  statement.take_float_modifiers();
  if (!from_float) {
    return !instruction.saturate && statement.decode_as(integer_to_float, 2);
  }
  if (const auto rounding = statement.take_one_of({"rni", "rzi", "rmi", "rpi"})) {
    instruction.rounding = static_cast<Rounding>(*rounding);
    instruction.mode = to_whole;
  }
  if (!to_float) {
    require(instruction.mode == to_whole, "a conversion to an integer needs a rounding",
            Status::invalid_ptx);
    return statement.decode_as(float_to_integer, 2);
  }
  instruction.mode |= statement.take("relu") ? rectifies : 0;
  instruction.mode |= statement.take("satfinite") ? stays_finite : 0;
  return statement.decode_as(float_to_float, instruction.result_type.lanes + 1U);
}

}  // namespace stand_in::ptx
