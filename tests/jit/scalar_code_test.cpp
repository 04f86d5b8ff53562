// Compiled arithmetic on host scalars, against the interpreter.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "hostjit/hostjit.hpp"

namespace hostjit {
namespace {

std::vector<Datum> samples(std::string_view type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (type == "f64") {
    return {0.0,     -0.0, 1.0,    -2.5,     0.1,       300.7,
            65520.0, 3e-8, 0x1p63, infinity, -infinity, std::nan("")};
  }
  if (type == "bool") {
    return {false, true};
  }
  std::vector<Datum> integers;
  for (const std::int64_t value : {0L, 1L, -1L, 2L, -7L, 63L, 200L, INT64_MIN, INT64_MAX}) {
    integers.emplace_back(value);
  }
  return integers;
}

// Floats are cut to 13 digits, which still tells signed zeros apart.
std::string text_of(const Datum& scalar) {
  if (const auto* real = std::get_if<double>(&scalar)) {
    return std::isnan(*real) ? "nan" : fmt::format("{:.12e}", *real);
  }
  const auto* integer = std::get_if<std::int64_t>(&scalar);
  return integer != nullptr ? fmt::to_string(*integer) : fmt::to_string(std::get<bool>(scalar));
}

std::string outcome(const Executable& executable, const Datum& left, const Datum& right) {
  try {
    return text_of(executable({left, right}).front());
  } catch (const RunError&) {
    return "error";
  }
}

void check(const char* left_type, const char* right_type, const std::string& body) {
  const std::string text =
      fmt::format("func @f(%a: {}, %b: {}) {{\n{}\nreturn %y\n}}", left_type, right_type, body);
  const Program program = parse(text);
  const Executable compiled = compile(program);
  const Executable interpreted = compile(program, {.engine = Engine::interp});
  for (const Datum& left : samples(left_type)) {
    for (const Datum& right : samples(right_type)) {
      INFO(fmt::format("{} on {} and {}", text, text_of(left), text_of(right)));
      CHECK(outcome(compiled, left, right) == outcome(interpreted, left, right));
    }
  }
}

TEST_CASE("scalar operations") {
  for (const char* name : {"add", "sub", "mul", "div", "floordiv", "rem", "pow", "maximum",
                           "minimum", "ne", "le", "fmod", "atan2", "copysign"}) {
    for (const auto& [left, right] : {std::pair("i64", "i64"), {"f64", "f64"}, {"bool", "i64"}}) {
      check(left, right, fmt::format("%y = {}(%a, %b)", name));
    }
  }
  for (const char* name :
       {"neg", "abs", "relu", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "gelu",
        "sin", "cos", "log1p", "expm1", "floor", "ceil", "round", "trunc"}) {
    check("f64", "bool", fmt::format("%y = {}(%a)", name));
    check("i64", "bool", fmt::format("%y = {}(%a)", name));
  }
  for (const char* body :
       {"%y = and(%a, %b)", "%y = or(%a, %b)", "%y = xor(%a, %b)", "%y = not(%a)"}) {
    check("bool", "bool", body);
    check("i64", "i64", body);
  }
  check("i64", "i64", "%y = shift_left(%a, %b)");
  check("i64", "i64", "%y = shift_right(%a, %b)");
  check("bool", "f64", "%y = where(%a, %b, 3)");
  check("f64", "bool", "%y = cast(%a, dtype=i64)");
  check("f64", "bool", "%y = cast(%a, dtype=bool)");
}

TEST_CASE("a scalar is stored as any dtype, and loaded again") {
  for (const char* dtype : {"f32", "f64", "f16", "bf16", "i8", "u8", "i32", "i64", "bool"}) {
    for (const char* scalar : {"f64", "i64", "bool"}) {
      check(scalar, "bool",
            fmt::format("%t = alloc() : {}[2]\nstore(%t, %a, 1)\n%y = load(%t, 1)", dtype));
    }
  }
}

}  // namespace
}  // namespace hostjit
