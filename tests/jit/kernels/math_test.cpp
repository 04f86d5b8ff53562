// The error bounds that docs/kernels.md states, against the C library in `long double`.
// HOSTJIT_MATH_STEP sets the step between the f32 bit patterns that are tried, and the number of
// random operands in proportion.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>
#include <tuple>

#include "base/element.hpp"
#include "jit/kernels/rig.hpp"

namespace hostjit::testing {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

using Exact = long double;

struct Function {
  const char* expression;
  Exact (*exact)(Exact, Exact);
  double f32_bound;  // in units of the last place
  double f64_bound;
  // Errors count against the last place of the result or of this, whichever is greater.
  Exact (*least_scale)(Exact) = [](Exact) { return 0.0L; };
};

Exact half_of(Exact x) { return x / 2; }

// Where exp(-x) overflows, the sigmoid is subnormal, and may come out as zero.
Exact scale_of_sigmoid(Exact x) { return x < -709 ? 0x1p-971L : x < -88 ? 0x1p-104L : 0; }

const std::array<Function, 11> unary_functions{{
    {"exp(%a)", [](Exact x, Exact) { return std::exp(x); }, 1.5, 1.5},
    {"expm1(%a)", [](Exact x, Exact) { return std::expm1(x); }, 2.5, 2.5},
    {"log(%a)", [](Exact x, Exact) { return std::log(x); }, 1.5, 1.5},
    {"log1p(%a)", [](Exact x, Exact) { return std::log1p(x); }, 1.5, 1.5},
    {"tanh(%a)", [](Exact x, Exact) { return std::tanh(x); }, 3, 3},
    {"erf(%a)", [](Exact x, Exact) { return std::erf(x); }, 2.5, 1.5},
    {"sin(%a)", [](Exact x, Exact) { return std::sin(x); }, 2.5, 1},
    {"cos(%a)", [](Exact x, Exact) { return std::cos(x); }, 2.5, 1},
    {"sigmoid(%a)", [](Exact x, Exact) { return 1 / (1 + std::exp(-x)); }, 3, 3, scale_of_sigmoid},
    {"gelu(%a)",
     [](Exact x, Exact) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Exact>); }, 6, 6,
     half_of},
    {"gelu(%a, approximate=\"tanh\")",
     [](Exact x, Exact) {
       const Exact inner = std::sqrt(2 / std::numbers::pi_v<Exact>) * (x + 0.044715L * x * x * x);
       return x / 2 * (1 + std::tanh(inner));
     },
     3, 3, half_of},
}};

const Function power{"pow(%a, %b)", [](Exact x, Exact y) { return std::pow(x, y); }, 0.501, 1.5};
const std::array<Function, 3> binary_functions{{
    power,
    {"atan2(%a, %b)", [](Exact y, Exact x) { return std::atan2(y, x); }, 2.5, 2.5},
    {"fmod(%a, %b)", [](Exact x, Exact y) { return std::fmod(x, y); }, 0, 0},
}};

template <typename T>
double error_of(const Function& function, T x, T y, T actual) {
  using Limits = std::numeric_limits<T>;
  const Exact exact = function.exact(x, y);
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) && std::isnan(actual) ? 0 : HUGE_VAL;
  }
  if (std::signbit(actual) != std::signbit(rounded) || std::isinf(rounded)) {
    return actual == rounded && std::isinf(rounded) ? 0 : HUGE_VAL;
  }
  const Exact scale =
      std::max({std::abs(exact), std::abs(function.least_scale(x)), Exact{Limits::min()}});
  const int exponent = std::min(std::ilogb(scale), Limits::max_exponent);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

template <typename T>
Tensor view(DType dtype, std::vector<T>& elements) {
  return {dtype, elements.data(), std::array{std::ssize(elements)}};
}

// Finds the largest error of one function, on pairs of operands that come one at a time.
template <typename T>
class Trial {
 public:
  Trial(const Function& function, const Processor& processor)
      : function_(function),
        processor_(processor.name),
        rig_({fmt::format("%a: {0}[N], %b: {0}[N]", name_of(dtype)),
              fmt::format("%y = {}", function.expression)},
             true, processor) {}

  void add(T x, T y = 0) {
    first_.push_back(x);
    second_.push_back(y);
    if (first_.size() == 1U << 16U) {
      run();
    }
  }

  void check() { check(dtype == DType::f32 ? function_.f32_bound : function_.f64_bound); }

  void check(double bound) {
    run();
    const auto [error, x, y] = worst_;
    INFO(fmt::format("{} of {} on '{}' at {}, {}", function_.expression, name_of(dtype), processor_,
                     x, y));
    CHECK(error <= bound);
  }

 private:
  static constexpr DType dtype = sizeof(T) == 4 ? DType::f32 : DType::f64;

  void run() {
    std::vector<T> results(first_.size());
    rig_.run({view(dtype, first_), view(dtype, second_), view(dtype, results)});
    for (std::size_t at = 0; at < results.size(); ++at) {
      const double error = error_of(function_, first_[at], second_[at], results[at]);
      worst_ = error > std::get<0>(worst_) ? std::tuple(error, first_[at], second_[at]) : worst_;
    }
    first_.clear();
    second_.clear();
  }

  Function function_;
  std::string processor_;
  KernelRig rig_;
  std::vector<T> first_;
  std::vector<T> second_;
  std::tuple<double, T, T> worst_;
};

std::uint64_t step() {
  const char* setting = std::getenv("HOSTJIT_MATH_STEP");
  return setting != nullptr ? std::stoull(setting) : 65537;
}

template <typename T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  const T overflows = std::log(Limits::max());
  const T all_whole = 1 / Limits::epsilon();
  std::vector<T> values;
  // The last is the f64 nearest to a multiple of pi/2.
  for (const T size : {T{0},
                       T{0.5},
                       T{1},
                       T{2},
                       T{2.5},
                       T{3},
                       std::nextafter(T{1}, T{0}),
                       std::nextafter(T{1}, T{2}),
                       Limits::denorm_min(),
                       Limits::min(),
                       Limits::max(),
                       Limits::infinity(),
                       Limits::quiet_NaN(),
                       overflows,
                       std::nextafter(overflows, T{0}),
                       all_whole + 1,
                       all_whole / 2 + T{0.5},
                       std::numbers::pi_v<T>,
                       std::numbers::pi_v<T> / 2,
                       static_cast<T>(sizeof(T) == 8 ? 0x1.6ac5b262ca1ffp849 : 0x1.f37c8ap95)}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

// Of either sign, and with an exponent of at most `range` either way.
template <typename T>
T random_value(std::mt19937_64& random, int range) {
  const double fraction = std::uniform_real_distribution(1.0, 2.0)(random);
  const int exponent = std::uniform_int_distribution(-range, range)(random);
  return static_cast<T>(std::ldexp(random() % 2 == 0 ? fraction : -fraction, exponent));
}

template <typename T>
constexpr int any_exponent = std::numeric_limits<T>::max_exponent + std::numeric_limits<T>::digits;

TEST_CASE("f32 functions keep their bounds over the whole range") {
  const std::uint64_t stride = step();
  for (const Processor& processor : runnable_processors()) {
    for (const Function& function : unary_functions) {
      Trial<float> trial(function, processor);
      for (const float x : special_values<float>()) {
        trial.add(x);
      }
      for (std::uint64_t bits = 0; bits >> 32U == 0; bits += stride) {
        trial.add(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
      }
      trial.check();
    }
  }
}

TEST_CASE("f64 functions keep their bounds") {
  for (const Processor& processor : runnable_processors()) {
    for (const Function& function : unary_functions) {
      Trial<double> trial(function, processor);
      for (const double x : special_values<double>()) {
        trial.add(x);
      }
      std::mt19937_64 random(1);
      for (std::uint64_t left = (1U << 28U) / step(); left > 0; --left) {
        for (const int range : {2, 10, 60, any_exponent<double>}) {
          trial.add(random_value<double>(random, range));
        }
        trial.add(std::round(random_value<double>(random, 24)) * (std::numbers::pi / 2));
      }
      trial.check();
    }
  }
}

TEST_CASE_TEMPLATE("functions of two operands keep their bounds", T, float, double) {
  for (const Processor& processor : runnable_processors()) {
    for (const Function& function : binary_functions) {
      Trial<T> trial(function, processor);
      for (const T x : special_values<T>()) {
        for (const T y : special_values<T>()) {
          trial.add(x, y);
        }
      }
      std::mt19937_64 random(1);
      for (std::uint64_t left = (1U << 28U) / step(); left > 0; --left) {
        for (const int range : {1, 5, 30, any_exponent<T>}) {
          const T x = random_value<T>(random, range);
          const T y = random_value<T>(random, range);
          trial.add(x, y);
          trial.add(x * std::round(y), x);
          // A power near overflow or underflow magnifies the logarithm's error most.
          const T limit = std::log(std::numeric_limits<T>::max());
          trial.add(std::abs(x), random_value<T>(random, 0) * limit / 2 / std::log(std::abs(x)));
        }
      }
      trial.check();
    }
  }
}

TEST_CASE_TEMPLATE("a whole power that the dtype can hold is exact", T, float, double) {
  for (const Processor& processor : runnable_processors()) {
    Trial<T> trial(power, processor);
    for (int base = -100; base <= 100; ++base) {
      for (int exponent = 0;
           exponent < 60 &&
           std::abs(std::pow(base, exponent)) * std::numeric_limits<T>::epsilon() < 2;
           ++exponent) {
        trial.add(static_cast<T>(base), static_cast<T>(exponent));
      }
    }
    // The C library's own last bits of `Exact` may be off.
    trial.check(0.01);
  }
}

TEST_CASE("every half widens exactly, and floats around it round to nearest even") {
  for (const Processor& processor : runnable_processors()) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const KernelRig widen({fmt::format("%x: {}[N]", name_of(dtype)), "%y = cast(%x, dtype=f32)"},
                            true, processor);
      const KernelRig narrow({"%x: f32[N]", fmt::format("%y = cast(%x, dtype={})", name_of(dtype))},
                             true, processor);
      std::vector<std::uint16_t> halves(1U << 16U);
      std::iota(halves.begin(), halves.end(), 0);
      std::vector<float> wide(halves.size());
      widen.run({view(dtype, halves), view(DType::f32, wide)});

      std::int64_t wrong = 0;
      const auto compare = [&](double actual, const std::uint16_t& half) {
        const double exact = std::get<double>(read_element(dtype, &half));
        const bool same =
            std::bit_cast<std::uint64_t>(actual) == std::bit_cast<std::uint64_t>(exact);
        wrong += same || (std::isnan(actual) && std::isnan(exact)) ? 0 : 1;
      };
      std::vector<float> between;
      for (std::size_t index = 0; index < halves.size(); ++index) {
        compare(wide[index], halves[index]);
        const float middle = wide[index] / 2 + wide[(index + 1) % wide.size()] / 2;
        between.insert(between.end(), {wide[index], middle, std::nextafter(middle, infinity),
                                       std::nextafter(middle, -infinity)});
      }
      std::vector<std::uint16_t> narrowed(between.size());
      narrow.run({view(DType::f32, between), view(dtype, narrowed)});
      for (std::size_t index = 0; index < between.size(); ++index) {
        std::uint16_t expected = 0;
        write_element(dtype, &expected, double{between[index]});
        compare(std::get<double>(read_element(dtype, &narrowed[index])), expected);
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace
}  // namespace hostjit::testing
