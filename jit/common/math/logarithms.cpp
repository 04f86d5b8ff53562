// Logarithms and powers.
#include <numbers>

#include "jit/common/math/coefficients.hpp"
#include "jit/common/math/functions.hpp"

namespace hostjit::jit::math {
namespace {

using llvm::Value;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();

// x = 2^power * (1 + f), with 1 + f between the roots of one half and of two.
struct Parts {
  Real power;
  Real f;
};

Parts parts_of(Real x) {
  llvm::IRBuilder<>& builder = x.builder();
  Value* is_subnormal = less(x, x.is_double() ? 0x1p-1022 : 0x1p-126);
  const Real normal = unless(x, is_subnormal, x * 0x1p52);
  Value* least = x.constant(std::numbers::sqrt2 / 2).bits();
  Value* above = builder.CreateSub(normal.bits(), least);
  Value* exponent = builder.CreateAShr(above, x.fraction_bits());
  // Few processors convert vectors of 64-bit integers.
  exponent = builder.CreateTrunc(exponent, above->getType()->getWithNewBitWidth(32));
  Value* fraction = builder.CreateAnd(above, (std::uint64_t{1} << x.fraction_bits()) - 1);
  return {x.from_integer(exponent) + unless(x.constant(0), is_subnormal, -52),
          x.from_bits(builder.CreateAdd(fraction, least)) - 1};
}

// `usual` is the logarithm of a positive, finite `x`.
Real with_special_cases(Real usual, Real x) {
  const Real result = unless(x, less(x, infinity), usual);
  return unless(unless(result, equal(x, 0), -infinity), less(x, 0), nan);
}

// log(x) + `correction`, which is small and may be null.
Real corrected_log(Real x, const Real* correction) {
  const auto [power, f] = parts_of(x);
  const std::array<double, 2>& ln2 = x.is_double() ? f64::ln2 : f32::ln2;
  Real small = correction != nullptr ? fma(power, ln2[1], *correction) : power * ln2[1];
  if (x.is_double()) {
    // log(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - (1 - s) f^2 / 2.
    const Real s = f / (f + 2);
    const Real z = s * s;
    const Real half_square = f * f * 0.5;
    const Real rest = z * fma(z, polynomial(f64::atanh, z), f64::two_thirds[0]);
    small = fma(s, half_square + rest, small) - half_square;
  } else {
    small = fma(f * f, polynomial(f32::log, f), small);
  }
  return with_special_cases(fma(power, ln2[0], small + f), x);
}

// To about 65 bits, since `pow` multiplies its error by up to 745.
Wide wide_log(Real x) {
  const auto [power, f] = parts_of(x);
  const Wide divisor = wide_sum(f, 2);
  const Real quotient = f / divisor.high;
  const Wide back = wide_product(quotient, divisor.high);
  const Wide s{quotient, fma(-quotient, divisor.low, f - back.high - back.low) / divisor.high};
  const Wide z = s * s;
  const Wide two_thirds{x.constant(f64::two_thirds[0]), x.constant(f64::two_thirds[1])};
  const Real curve = polynomial(f64::atanh, z.high);
  const Wide rest = s * z * (two_thirds + Wide{z.high * curve, z.low * curve});
  const Wide sum =
      Wide{power * f64::ln2[0], power * f64::ln2[1]} + (Wide{s.high * 2, s.low * 2} + rest);
  const Wide result = wide_sum(sum.high, sum.low);
  return {with_special_cases(result.high, x), result.low};
}

// Infinity counts as whole.
Value* is_whole(Real x) {
  const double all_whole = x.is_double() ? 0x1p52 : 0x1p23;
  const Real size = at_most(abs(x), all_whole);
  return equal(size + all_whole - all_whole, size);
}

}  // namespace

Real log(Real x) { return corrected_log(x, nullptr); }

// The correction is for what the sum rounds away.
Real log1p(Real x) {
  const Real sum = x + 1;
  const Real correction = (x - (sum - 1)) / sum;
  return unless(corrected_log(sum, &correction), equal(x, 0), x);
}

Real pow(Real x, Real y) {
  llvm::IRBuilder<>& builder = x.builder();
  const Real size = abs(x);
  Real result = x.is_double() ? exp(wide_log(size) * Wide{y, y.constant(0)})
                              : exp(log(size.as_f64()) * y.as_f64()).as_f32();
  result = unless(result, builder.CreateAnd(equal(size, 1), equal(abs(y), infinity)), 1);
  Value* whole = is_whole(y);
  Value* is_odd = builder.CreateAnd(whole, builder.CreateNot(is_whole(y * 0.5)));
  result = unless(result, is_odd, copysign(result, x));
  Value* is_negative = builder.CreateAnd(less(x, 0), greater(x, -infinity));
  result = unless(result, builder.CreateAnd(is_negative, builder.CreateNot(whole)), nan);
  return unless(result, builder.CreateOr(equal(x, 1), equal(y, 0)), 1);
}

}  // namespace hostjit::jit::math
