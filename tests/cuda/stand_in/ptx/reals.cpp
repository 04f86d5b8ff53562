// Floating-point arithmetic. The approximate instructions are computed as exactly as the C library
// can, so their error is smaller here than on a GPU.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <type_traits>

#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

// In `Instruction::mode`.
constexpr std::uint16_t rectifies = 1;

constexpr auto sum = [](auto a, auto b, auto) { return a + b; };
constexpr auto difference = [](auto a, auto b, auto) { return a - b; };
constexpr auto product = [](auto a, auto b, auto) { return a * b; };
constexpr auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto quotient = [](auto a, auto b, auto) { return a / b; };
constexpr auto reciprocal = [](auto a, auto, auto) { return 1 / a; };
constexpr auto root = [](auto a, auto, auto) { return std::sqrt(a); };
constexpr auto reciprocal_root = [](double a, double, double) { return 1 / std::sqrt(a); };
constexpr auto power_of_two = [](double a, double, double) { return std::exp2(a); };
constexpr auto logarithm = [](double a, double, double) { return std::log2(a); };
constexpr auto sine = [](double a, double, double) { return std::sin(a); };
constexpr auto cosine = [](double a, double, double) { return std::cos(a); };
constexpr auto hyperbolic_tangent = [](double a, double, double) { return std::tanh(a); };
constexpr auto rough_quotient = [](double a, double b, double) { return a * flushed(1 / b, f32); };

// `volatile` keeps the arithmetic between the two changes of mode.
template <typename Real, typename Operation>
double directed(Rounding rounding, double a, double b, double c) {
  const volatile Real inputs[] = {static_cast<Real>(a), static_cast<Real>(b), static_cast<Real>(c)};
  std::fesetround(rounding == Rounding::zero   ? FE_TOWARDZERO
                  : rounding == Rounding::down ? FE_DOWNWARD
                                               : FE_UPWARD);
  const volatile auto result = Operation()(Real{inputs[0]}, Real{inputs[1]}, Real{inputs[2]});
  std::fesetround(FE_TONEAREST);
  return result;
}

template <typename Operation>
double evaluate(const Instruction& instruction, double a, double b, double c) {
  const bool is_single = instruction.result_type.width == 32;
  if (instruction.rounding != Rounding::nearest) {
    return is_single ? directed<float, Operation>(instruction.rounding, a, b, c)
                     : directed<double, Operation>(instruction.rounding, a, b, c);
  }
  return is_single
             ? Operation()(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c))
             : Operation()(a, b, c);
}

template <typename Lane>
void by_lane(Step step, Lane compute) {
  Word result = 0;
  for (int lane = 0; lane < step.instruction.type.lanes; ++lane) {
    const double value = compute(lane);
    result |=
        float_result(step.instruction, step.instruction.mode == rectifies && value < 0 ? 0 : value)
        << (lane * step.instruction.type.width);
  }
  step.set(result);
}

template <const auto& operation>
void general(Step step) {
  by_lane(step, [step](int lane) {
    return evaluate<std::remove_cvref_t<decltype(operation)>>(
        step.instruction, step.real(1, lane), step.real(2, lane), step.real(3, lane));
  });
}

// Most arithmetic is on one `f32`, with no modifier.
template <const auto& operation>
void single(Step step) {
  const float result =
      operation(std::bit_cast<float>(step.word(1)), std::bit_cast<float>(step.word(2)),
                std::bit_cast<float>(step.word(3)));
  step.set(std::isnan(result) ? 0x7FFF'FFFF : std::bit_cast<std::uint32_t>(result));
}

// From sm_100 on: the last source and the result are `f32`, and the other sources are halves.
template <const auto& operation, std::size_t last>
void mixed(Step step) {
  const auto source = [step](std::size_t operand) {
    return operand == last ? decode(step.raw(operand), f32) : step.real(operand);
  };
  step.set(float_result(step.instruction, evaluate<std::remove_cvref_t<decltype(operation)>>(
                                              step.instruction, source(1), source(2), source(3))));
}

// The operands after the result are `count` in number.
template <bool wants_greater, bool spreads_nan>
void extremum(Step step) {
  by_lane(step, [step](int lane) {
    double best = step.real(1, lane);
    for (std::size_t operand = 2; operand <= step.instruction.count; ++operand) {
      const double other = step.real(operand, lane);
      if (std::isnan(best) || std::isnan(other)) {
        best = std::isnan(best) == spreads_nan ? best : other;
      } else if (best == other ? std::signbit(best) == wants_greater
                               : (other > best) == wants_greater) {
        best = other;
      }
    }
    return best;
  });
}

Word sign_bits(Type type) {
  const Word sign = Word{1} << (type.width - 1);
  return type.lanes == 1 ? sign : sign | sign << type.width;
}

Word flushed_operand(Step step) {
  if (step.instruction.flush) {
    by_lane(step, [step](int lane) { return step.real(1, lane); });
    return step.raw(0);
  }
  return step.raw(1);
}

void copy_sign(Step step) {
  const Word sign = sign_bits(step.instruction.type);
  step.set((step.raw(1) & sign) | (step.raw(2) & ~sign));
}

bool is_subnormal(Step step) {
  return !std::isnan(step.real(1)) &&
         flushed(step.real(1), step.instruction.type.format()) != step.real(1);
}

constexpr Row single_rows[] = {
    {"add", 3, single<sum>},
    {"sub", 3, single<difference>},
    {"mul", 3, single<product>},
    {"fma", 4, single<fused>},
};

constexpr Row mixed_rows[] = {
    {"add", 3, mixed<sum, 2>},
    {"sub", 3, mixed<difference, 2>},
    {"fma", 4, mixed<fused, 3>},
};

constexpr Row rows[] = {
    {"add", 3, general<sum>},
    {"sub", 3, general<difference>},
    {"mul", 3, general<product>},
    {"fma", 4, general<fused>},
    {"mad", 4, general<fused>},
    {"div.approx", 3, general<rough_quotient>},
    {"div.full", 3, general<quotient>},
    {"div", 3, general<quotient>},
    {"rcp.approx", 2, general<reciprocal>},
    {"rcp", 2, general<reciprocal>},
    {"sqrt.approx", 2, general<root>},
    {"sqrt", 2, general<root>},
    {"rsqrt.approx", 2, general<reciprocal_root>},
    {"ex2.approx", 2, general<power_of_two>},
    {"lg2.approx", 2, general<logarithm>},
    {"sin.approx", 2, general<sine>},
    {"cos.approx", 2, general<cosine>},
    {"tanh.approx", 2, general<hyperbolic_tangent>},
    {"neg", 2, [](Step s) { s.set(flushed_operand(s) ^ sign_bits(s.instruction.type)); }},
    {"abs", 2, [](Step s) { s.set(flushed_operand(s) & ~sign_bits(s.instruction.type)); }},
    {"copysign", 3, copy_sign},
    {"testp.finite", 2, [](Step s) { s.set(std::isfinite(s.real(1))); }},
    {"testp.infinite", 2, [](Step s) { s.set(std::isinf(s.real(1))); }},
    {"testp.number", 2, [](Step s) { s.set(!std::isnan(s.real(1))); }},
    {"testp.notanumber", 2, [](Step s) { s.set(std::isnan(s.real(1))); }},
    {"testp.subnormal", 2, [](Step s) { s.set(is_subnormal(s)); }},
    {"testp.normal", 2, [](Step s) { s.set(std::isfinite(s.real(1)) && !is_subnormal(s)); }},
};

bool decode_extremum(Statement& statement) {
  static constexpr Handler handlers[2][2] = {{extremum<false, false>, extremum<false, true>},
                                             {extremum<true, false>, extremum<true, true>}};
  statement.instruction.count = statement.operand_count == 4 ? 3 : 2;
  return statement.decode_as(handlers[statement.name == "max"][statement.take("NaN")],
                             statement.instruction.count + 1U);
}

}  // namespace

Word float_result(const Instruction& instruction, double value) {
  const Format format = instruction.result_type.format();
  if (instruction.saturate) {
    value = value > 0 ? std::min(value, 1.0) : 0;
  }
  const Word bits = encode(value, format, instruction.rounding);
  return instruction.flush ? encode(flushed(decode(bits, format), format), format) : bits;
}

bool decode_float(Statement& statement) {
  statement.take_float_modifiers();
  Instruction& instruction = statement.instruction;
  if (instruction.result_type != instruction.type) {
    return instruction.result_type == Type{Type::Kind::ieee, 32} && instruction.type.bytes() == 2 &&
           statement.take_row(mixed_rows);
  }
  if (statement.name == "min" || statement.name == "max") {
    return decode_extremum(statement);
  }
  if (statement.name == "fma" && instruction.type.width == 16 && statement.take("relu")) {
    instruction.mode = rectifies;
  }
  const bool is_plain_single = instruction.type.width == 32 && instruction.type.lanes == 1 &&
                               instruction.rounding == Rounding::nearest && !instruction.flush &&
                               !instruction.saturate;
  return (is_plain_single && statement.take_row(single_rows)) || statement.take_row(rows);
}

}  // namespace stand_in::ptx
