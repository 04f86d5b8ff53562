// The element-wise operations, on tensors and on scalars.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/philox.hpp"
#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

using ir::Opcode;
using Numbers = std::array<Number, 3>;

template <typename T>
std::optional<bool> compare(Opcode opcode, T left, T right) {
  switch (opcode) {
    case Opcode::eq:
      return left == right;
    case Opcode::ne:
      return left != right;
    case Opcode::lt:
      return left < right;
    case Opcode::le:
      return left <= right;
    case Opcode::gt:
      return left > right;
    case Opcode::ge:
      return left >= right;
    default:
      return std::nullopt;
  }
}

template <typename T>
bool rounds_the_wrong_way(T truncated_remainder, T divisor) {
  return truncated_remainder != 0 && (truncated_remainder < 0) != (divisor < 0);
}

double real_remainder(double dividend, double divisor) {
  const double remainder = std::fmod(dividend, divisor);
  return rounds_the_wrong_way(remainder, divisor) ? remainder + divisor : remainder;
}

// Not floor(a / b), whose quotient may round up to a whole number.
template <typename T>
T real_floor_quotient(T dividend, T divisor) {
  if (divisor == 0) {
    return dividend / divisor;
  }
  const T remainder = std::fmod(dividend, divisor);
  const T quotient =
      (dividend - remainder) / divisor - (rounds_the_wrong_way(remainder, divisor) ? 1 : 0);
  if (quotient == 0) {
    return std::copysign(T{0}, dividend / divisor);
  }
  const T below = std::floor(quotient);
  return quotient - below > T{0.5} ? below + 1 : below;
}

double gelu(const ir::Operation& operation, double x) {
  if (operation.get<std::string>("approximate") == "tanh") {
    const double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return 0.5 * x * (1 + std::tanh(scale * (x + 0.044715 * x * x * x)));
  }
  return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
}

// Narrower floats go through `double` too: rounding twice cannot change the result of +, -, *, /
// or a square root, and makes the other functions no worse.
double real_result(const ir::Operation& operation, double x, double y) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  switch (operation.opcode) {
    case Opcode::add:
      return x + y;
    case Opcode::sub:
      return x - y;
    case Opcode::mul:
      return x * y;
    case Opcode::div:
      return x / y;
    case Opcode::floordiv:
      return operation.operand_dtype == DType::f64
                 ? real_floor_quotient(x, y)
                 : real_floor_quotient(static_cast<float>(x), static_cast<float>(y));
    case Opcode::rem:
      return real_remainder(x, y);
    case Opcode::pow:
      return std::pow(x, y);
    case Opcode::neg:
      return -x;
    case Opcode::abs:
      return std::abs(x);
    case Opcode::exp:
      return std::exp(x);
    case Opcode::log:
      return std::log(x);
    case Opcode::sqrt:
      return std::sqrt(x);
    case Opcode::rsqrt:
      return 1 / std::sqrt(x);
    case Opcode::tanh:
      return std::tanh(x);
    case Opcode::erf:
      return std::erf(x);
    case Opcode::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Opcode::relu:
      return x < 0 ? 0 : x;
    case Opcode::gelu:
      return gelu(operation, x);
    case Opcode::sin:
      return std::sin(x);
    case Opcode::cos:
      return std::cos(x);
    case Opcode::maximum:
      return std::isunordered(x, y) ? nan : std::max(x, y);
    case Opcode::minimum:
      return std::isunordered(x, y) ? nan : std::min(x, y);
    case Opcode::floor:
      return std::floor(x);
    case Opcode::ceil:
      return std::ceil(x);
    case Opcode::round:
      return std::nearbyint(x);
    case Opcode::trunc:
      return std::trunc(x);
    case Opcode::fmod:
      return std::fmod(x, y);
    case Opcode::atan2:
      return std::atan2(x, y);
    case Opcode::copysign:
      return std::copysign(x, y);
    case Opcode::log1p:
      return std::log1p(x);
    case Opcode::expm1:
      return std::expm1(x);
    default:
      throw std::logic_error("the operation is not defined on floats");
  }
}

std::int64_t wrapped(std::uint64_t bits) { return static_cast<std::int64_t>(bits); }
std::uint64_t bits_of(std::int64_t value) { return static_cast<std::uint64_t>(value); }

std::int64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  const auto low = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
  std::array<std::uint32_t, 4> words{low(counter), low(counter >> 32U), 0, 0};
  for (std::uint32_t round = 0; round < philox::rounds; ++round) {
    const std::uint64_t first = std::uint64_t{philox::multipliers[0]} * words[0];
    const std::uint64_t second = std::uint64_t{philox::multipliers[1]} * words[2];
    words = {low(second >> 32U) ^ words[1] ^ (low(key) + round * philox::bumps[0]), low(second),
             low(first >> 32U) ^ words[3] ^ (low(key >> 32U) + round * philox::bumps[1]),
             low(first)};
  }
  return wrapped(std::uint64_t{words[1]} << 32U | words[0]);
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) {
    if (base == -1) {
      return exponent % 2 == 0 ? 1 : -1;
    }
    return base == 1 ? 1 : 0;
  }
  std::uint64_t power = 1;
  for (std::uint64_t square = bits_of(base); exponent > 0; exponent /= 2, square *= square) {
    power *= exponent % 2 == 1 ? square : 1;
  }
  return wrapped(power);
}

std::int64_t integer_division(Opcode opcode, std::int64_t dividend, std::int64_t divisor) {
  if (divisor == 0) {
    throw Failure("integer division by zero");
  }
  if (divisor == -1) {
    return opcode == Opcode::floordiv ? wrapped(-bits_of(dividend)) : 0;
  }
  if (opcode == Opcode::fmod) {
    return dividend % divisor;
  }
  const bool adjust = rounds_the_wrong_way(dividend % divisor, divisor);
  return opcode == Opcode::rem ? dividend % divisor + (adjust ? divisor : 0)
                               : dividend / divisor - (adjust ? 1 : 0);
}

// A negative count shifts every bit out, as one that is too large does.
std::int64_t shifted(Opcode opcode, std::int64_t value, std::int64_t count) {
  const bool shifts_all = bits_of(count) > 63;
  if (opcode == Opcode::shift_right) {
    return value >> (shifts_all ? 63 : count);
  }
  return shifts_all ? 0 : wrapped(bits_of(value) << bits_of(count));
}

// A `bool` is 0 or 1 here, and any other result becomes true.
std::int64_t integer_result(const ir::Operation& operation, std::int64_t x, std::int64_t y) {
  switch (operation.opcode) {
    case Opcode::add:
      return wrapped(bits_of(x) + bits_of(y));
    case Opcode::sub:
      return wrapped(bits_of(x) - bits_of(y));
    case Opcode::mul:
      return wrapped(bits_of(x) * bits_of(y));
    case Opcode::floordiv:
    case Opcode::rem:
    case Opcode::fmod:
      return integer_division(operation.opcode, x, y);
    case Opcode::pow:
      return integer_power(x, y);
    case Opcode::neg:
      return wrapped(-bits_of(x));
    case Opcode::abs:
      return x < 0 ? wrapped(-bits_of(x)) : x;
    case Opcode::relu:
      return std::max<std::int64_t>(x, 0);
    case Opcode::maximum:
      return std::max(x, y);
    case Opcode::minimum:
      return std::min(x, y);
    case Opcode::and_:
      return wrapped(bits_of(x) & bits_of(y));
    case Opcode::or_:
      return wrapped(bits_of(x) | bits_of(y));
    case Opcode::xor_:
      return wrapped(bits_of(x) ^ bits_of(y));
    case Opcode::shift_left:
    case Opcode::shift_right:
      return shifted(operation.opcode, x, y);
    case Opcode::random_bits:
      return random_bits(bits_of(x), bits_of(y));
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
    case Opcode::trunc:
      return x;
    case Opcode::not_:
      return operation.operand_dtype == DType::boolean ? 1 - x : wrapped(~bits_of(x));
    default:
      throw std::logic_error("the operation is not defined on integers");
  }
}

template <typename T>
T operand_as(const ir::Operation& operation, const Numbers& numbers, std::size_t position) {
  if (position >= operation.operands.size()) {
    return 0;
  }
  const Opcode opcode = operation.opcode;
  const bool keeps_precision =
      !operation.operands[position]->is_tensor() &&
      (opcode == Opcode::mul || opcode == Opcode::div || opcode == Opcode::pow);
  const DType dtype =
      keeps_precision ? ir::arithmetic_dtype(operation.operand_dtype) : operation.operand_dtype;
  return std::visit([](auto value) { return static_cast<T>(value); },
                    converted(numbers[position], dtype));
}

template <typename T>
Number arithmetic(const ir::Operation& operation, const Numbers& numbers,
                  T (*result)(const ir::Operation&, T, T)) {
  const T x = operand_as<T>(operation, numbers, 0);
  const T y = operand_as<T>(operation, numbers, 1);
  if (const std::optional<bool> holds = compare(operation.opcode, x, y)) {
    return *holds;
  }
  return result(operation, x, y);
}

// 16-bit floats are computed in f32, and so rounded twice.
Number in_arithmetic_dtype(const ir::Operation& operation, Number result) {
  return is_half(operation.made_type().dtype) ? converted(result, DType::f32) : result;
}

// The caller converts it to the result's dtype.
Number element_result(const ir::Operation& operation, const Numbers& numbers) {
  switch (operation.opcode) {
    case Opcode::cast:
    case Opcode::copy:
      return numbers[0];
    case Opcode::where:
      return numbers[std::get<bool>(numbers[0]) ? 1 : 2];
    default:
      return is_float(operation.operand_dtype)
                 ? in_arithmetic_dtype(operation, arithmetic(operation, numbers, real_result))
                 : arithmetic(operation, numbers, integer_result);
  }
}

Shape broadcast_shape(std::span<const Datum> operands) {
  Shape shape;
  for (const Datum& operand : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&operand)) {
      shape = broadcast(shape, tensor->shape());
    }
  }
  return shape;
}

}  // namespace

Datum perform_elementwise(const Step& step) {
  const ir::Operation& operation = step.operation;
  const std::size_t count = step.operands.size();
  Numbers numbers;
  for (std::size_t position = 0; position < count; ++position) {
    if (!std::holds_alternative<Tensor>(step.operands[position])) {
      numbers[position] = number_of(step.operands[position]);
    }
  }
  if (!operation.made_type().is_tensor) {
    return datum_of(converted(element_result(operation, numbers), operation.made_type().dtype));
  }

  Tensor result = step.new_result(broadcast_shape(step.operands));
  std::array<std::optional<Tensor>, 3> inputs;
  std::vector<std::pair<Number*, Cursor>> feeds;
  for (std::size_t position = 0; position < count; ++position) {
    if (const auto* tensor = std::get_if<Tensor>(&step.operands[position])) {
      feeds.emplace_back(&numbers[position],
                         Cursor(inputs[position].emplace(expanded(*tensor, result.shape()))));
    }
  }
  Cursor output(result);
  for (std::int64_t left = result.element_count(); left > 0; --left) {
    for (auto& [number, input] : feeds) {
      *number = input.read();
    }
    output.write(element_result(operation, numbers));
  }
  return result;
}

}  // namespace hostjit::interp
