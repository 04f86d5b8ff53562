// The error bounds that docs/kernels.md states, against the C library in f64. HOSTJIT_MATH_STEP
// sets the step between the bit patterns that are tried.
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

#include "base/element.hpp"
#include "jit/kernels/rig.hpp"

namespace hostjit::testing {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

struct Function {
  const char* expression;
  double (*exact)(double);
  double bound;  // in units of the last place
  // Errors count against the last place of the result or of this, whichever is greater.
  double (*least_scale)(double) = [](double) { return 0.0; };
};

double half_of(double x) { return x / 2; }

const std::array<Function, 9> functions{{
    {"exp(%x)", [](double x) { return std::exp(x); }, 1.5},
    {"log(%x)", [](double x) { return std::log(x); }, 1.5},
    {"tanh(%x)", [](double x) { return std::tanh(x); }, 3},
    {"erf(%x)", [](double x) { return std::erf(x); }, 2.5},
    {"sin(%x)", [](double x) { return std::sin(x); }, 2.5},
    {"cos(%x)", [](double x) { return std::cos(x); }, 2.5},
    {"sigmoid(%x)", [](double x) { return 1 / (1 + std::exp(-x)); }, 3,
     [](double x) { return x < -88 ? 0x1p-104 : 0.0; }},
    {"gelu(%x)", [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }, 6, half_of},
    {"gelu(%x, approximate=\"tanh\")",
     [](double x) {
       const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
       return x / 2 * (1 + std::tanh(inner));
     },
     3, half_of},
}};

double error_of(const Function& function, float x, float actual) {
  const double exact = function.exact(x);
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) && std::isnan(actual) ? 0 : HUGE_VAL;
  }
  if (std::signbit(actual) != std::signbit(rounded) || std::isinf(rounded)) {
    return std::bit_cast<std::uint32_t>(actual) == std::bit_cast<std::uint32_t>(rounded) ? 0
                                                                                         : HUGE_VAL;
  }
  const double scale = std::max({std::abs(exact), std::abs(function.least_scale(x)), 0x1p-126});
  return std::abs(actual - exact) / std::ldexp(1.0, std::min(std::ilogb(scale), 128) - 23);
}

template <typename T>
Tensor view(DType dtype, std::vector<T>& elements) {
  return {dtype, elements.data(), std::array{std::ssize(elements)}};
}

TEST_CASE("f32 functions keep their bounds over the whole range") {
  const char* setting = std::getenv("HOSTJIT_MATH_STEP");
  const std::uint64_t step = setting != nullptr ? std::stoull(setting) : 16411;
  for (const Processor& processor : runnable_processors()) {
    for (const Function& function : functions) {
      const KernelRig rig({"%x: f32[N]", fmt::format("%y = {}", function.expression)}, true,
                          processor);
      std::pair<double, float> worst;
      std::vector<float> inputs{
          -0.0F,           1.0F,          infinity,     -infinity,     0x1p-149F,
          0x1.fffffep127F, 0x1.62e42ep6F, 0x1.62e43p6F, 0x1.921fb6p0F, 0x1.921fb6p1F};
      for (std::uint64_t bits = 0; bits >> 32U == 0; inputs.clear()) {
        for (; bits >> 32U == 0 && inputs.size() < 1U << 16U; bits += step) {
          inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
        }
        std::vector<float> results(inputs.size());
        rig.run({view(DType::f32, inputs), view(DType::f32, results)});
        for (std::size_t index = 0; index < inputs.size(); ++index) {
          const double error = error_of(function, inputs[index], results[index]);
          worst = error > worst.first ? std::pair(error, inputs[index]) : worst;
        }
      }
      INFO(fmt::format("{} on '{}' at {}", function.expression, processor.name, worst.second));
      CHECK(worst.first <= function.bound);
    }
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
