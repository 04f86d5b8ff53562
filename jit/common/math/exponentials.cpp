// The exponential, and the functions that are made of it.
#include <cmath>
#include <numbers>

#include "jit/common/math/coefficients.hpp"
#include "jit/common/math/functions.hpp"

namespace hostjit::jit::math {
namespace {

// x = n ln 2 + high + low. ln 2's leading part is short, so that `high` is exact.
struct Reduced {
  Real rounded;  // n + rounder
  Real n;
  Real high;

  explicit Reduced(Real x)
      : rounded(fma(x, std::numbers::log2e, x.rounder())),
        n(rounded - x.rounder()),
        high(fma(n, -ln2()[0], x)) {}

  const std::array<double, 2>& ln2() const { return n.is_double() ? f64::ln2 : f32::ln2; }

  // exp(high + low) - 1
  Real less_one() const {
    const Real r = fma(n, -ln2()[1], high);
    return fma(r * r, r.is_double() ? polynomial(f64::exp, r) : polynomial(f32::exp, r), r);
  }

  // Two factors reach the subnormals.
  Real times_two_to_n(Real fraction) const {
    llvm::IRBuilder<>& builder = n.builder();
    llvm::Value* power = builder.CreateSub(rounded.bits(), n.constant(n.rounder()).bits());
    llvm::Value* half = builder.CreateAShr(power, 1);
    return fraction * n.two_to(half) * n.two_to(builder.CreateSub(power, half));
  }
};

Real below_overflow(Real x) { return at_most(x, x.is_double() ? 710 : 89); }

// At the lower limit both factors are zero, which spares masked attention scores the slow path that
// processors take on underflow.
Real within_range(Real x) { return at_least(below_overflow(x), x.is_double() ? -1418 : -176); }

// For x whose exponential is a normal number.
Real moderate_expm1(Real x) {
  const Reduced reduced(x);
  const Real scale = x.two_to(reduced.rounded.bits());
  return fma(scale, reduced.less_one(), scale - 1);
}

// For an f64 that is not negative. (1 + 2x) exp(x^2) erfc(x) is nearly constant.
Real erfc(Real size) {
  const Real x = at_most(size, 28);
  const Real reciprocal = x.constant(1) / fma(x, 2, 1);
  const Real excess = polynomial(f64::erfc, (x - 4) / (x + 4));
  return fma(excess, reciprocal, reciprocal) * exp(-(x * x));
}

// The chance that a standard normal variable exceeds `size`.
Real normal_tail(Real size) {
  if (size.is_double()) {
    return erfc(size * (std::numbers::sqrt2 / 2)) * 0.5;
  }
  // It is 2^logarithm. At the limit the power's bits are zero.
  const Real x = at_most(size, 13);
  const Real logarithm = fma(x, polynomial(f32::normal_tail, x), -1);
  const Real rounded = logarithm + x.rounder();
  const Real rest = logarithm - (rounded - x.rounder());
  return fma(rest, polynomial(f32::exp2, rest), 1) * x.two_to(rounded.bits());
}

}  // namespace

Real exp(Real x) {
  const Reduced reduced(within_range(x));
  return reduced.times_two_to_n(reduced.less_one() + 1);
}

// With no overflow to fear, a raised power of two and a constant factor reach the subnormals. At
// the lower limit that power's bits are zero.
Real exp_of_non_positive(Real x) {
  constexpr int raise = 64;
  const double limit = -((x.is_double() ? 1023 : 127) + raise) * std::numbers::ln2;
  const Reduced reduced(at_least(x, limit));
  llvm::Value* power = reduced.rounded.bits();
  const Real scale =
      x.two_to(x.builder().CreateAdd(power, llvm::ConstantInt::get(power->getType(), raise)));
  return fma(scale, reduced.less_one(), scale) * std::ldexp(1.0, -raise);
}

// Only the last addition rounds by much, so a result that an f64 can hold comes out exact.
Real exp(Wide x) {
  const Reduced reduced(within_range(x.high));
  const Real low = unless(x.low.constant(0), less(abs(x.high), 1000), x.low);
  const Wide r = wide_sum(reduced.high, fma(reduced.n, -f64::ln2[1], low));
  const Wide linear = wide_sum(r.high, 1);
  const Real small = fma(r.low, linear.high, linear.low);
  return reduced.times_two_to_n(linear.high +
                                fma(r.high * r.high, polynomial(f64::exp, r.high), small));
}

// By way of half the result, as 2^n itself may overflow.
Real expm1(Real x) {
  const Reduced reduced(at_least(below_overflow(x), -40));
  const Real half_scale = x.two_to((reduced.rounded - 1).bits());
  const Real half = fma(half_scale, reduced.less_one(), half_scale - 0.5);
  return unless(half + half, less(abs(x), 0x1p-54), x);
}

Real tanh(Real x) {
  const Real size = at_most(abs(x), x.is_double() ? 20 : 10);
  const Real grown = moderate_expm1(size + size);
  return copysign(grown / (grown + 2), x);
}

// One factor scales the exponential: far below 1 it does not matter, and at the top it is infinity.
Real sigmoid(Real x) {
  const Reduced reduced(at_least(below_overflow(-x), -40));
  return x.constant(1) / fma(reduced.less_one() + 1, x.two_to(reduced.rounded.bits()), 1);
}

Real erf(Real x) {
  if (x.is_double()) {
    const Real far = copysign(x.constant(1) - erfc(at_most(abs(x), 6)), x);
    return unless(far, less(abs(x), 1), fma(x, polynomial(f64::erf, x * x), x));
  }
  // 1 - exp(log(erfc)), which keeps its relative accuracy near zero.
  const Real size = at_most(abs(x), 4);
  return copysign(moderate_expm1(fma(size, polynomial(f32::erf, size), -size)), x);
}

Real gelu(Real x) {
  const Real tail = normal_tail(abs(x));
  return x * unless(x.constant(1) - tail, less(x, 0), tail);
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
Real approximate_gelu(Real x) {
  constexpr double scale = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (exp(x * fma(x * x, scale * 0.044715, scale)) + 1);
}

}  // namespace hostjit::jit::math
