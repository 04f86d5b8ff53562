// Sine, cosine and arc tangent.
#include <llvm/IR/Module.h>

#include <numbers>

#include "jit/common/math/coefficients.hpp"
#include "jit/common/math/functions.hpp"

namespace hostjit::jit::math {
namespace {

using llvm::IRBuilder;
using llvm::Value;

// -x where the lowest bit of `count` is set.
Real negated_if_odd(Real x, Value* count) {
  IRBuilder<>& builder = x.builder();
  Value* bits = x.bits();
  Value* sign =
      builder.CreateShl(builder.CreateTrunc(count, bits->getType()), x.is_double() ? 63 : 31);
  return x.from_bits(builder.CreateXor(bits, sign));
}

// sin(r + quarters * pi/2), for r of at most pi/4. Only two bits of `quarters` count.
Real sine_of_reduced(Wide r, Value* quarters) {
  IRBuilder<>& builder = r.high.builder();
  const Real square = r.high * r.high;
  const Real half_square = square * 0.5;
  const Real parabola = square.constant(1) - half_square;
  const Real sine = r.high + fma(r.high * square, polynomial(f64::sin, square), r.low * parabola);
  const Real lost = fma(-r.high, r.low, square.constant(1) - parabola - half_square);
  const Real cosine = parabola + fma(square * square, polynomial(f64::cos, square), lost);
  Value* is_odd = builder.CreateIsNotNull(builder.CreateAnd(quarters, 1));
  return negated_if_odd(unless(sine, is_odd, cosine), builder.CreateLShr(quarters, 1));
}

// Payne and Hanek's reduction: size * 2/pi modulo 4, as 128 bits of which 126 are the fraction. Of
// 2/pi it takes the 192 bits that neither give whole turns nor are too small to matter.
Value* quarter_turns(Real size) {
  IRBuilder<>& builder = size.builder();
  llvm::Type* word = builder.getInt64Ty();
  llvm::Constant* words = llvm::ConstantDataArray::get(builder.getContext(), f64::two_over_pi);
  auto* table =
      new llvm::GlobalVariable(*builder.GetInsertBlock()->getModule(), words->getType(), true,
                               llvm::GlobalValue::InternalLinkage, words, "two_over_pi");
  constexpr std::uint64_t leading_one = std::uint64_t{1} << 52U;
  Value* digits = builder.CreateOr(builder.CreateAnd(size.bits(), leading_one - 1), leading_one);
  // The bound keeps the lanes that are not large, whose results go unused, inside the table.
  Value* first_bit = builder.CreateBinaryIntrinsic(
      llvm::Intrinsic::usub_sat, builder.CreateLShr(size.bits(), 52), builder.getInt64(1013));
  Value* first_word = builder.CreateGEP(word, table, builder.CreateLShr(first_bit, 6));
  const auto product = [&](unsigned position) {
    Value* high = builder.CreateLoad(word, builder.CreateConstGEP1_32(word, first_word, position));
    Value* low =
        builder.CreateLoad(word, builder.CreateConstGEP1_32(word, first_word, position + 1));
    Value* window = builder.CreateIntrinsic(llvm::Intrinsic::fshl, {word}, {high, low, first_bit});
    return builder.CreateMul(builder.CreateZExt(digits, builder.getInt128Ty()),
                             builder.CreateZExt(window, builder.getInt128Ty()));
  };
  Value* leading = builder.CreateShl(product(0), 64);
  leading = builder.CreateAdd(leading, product(1));
  return builder.CreateAdd(leading, builder.CreateLShr(product(2), 64));
}

// sin(x + shift * pi/2), for a shift of 0 or 1.
Real large_sine(Real x, Real shift) {
  IRBuilder<>& builder = x.builder();
  Value* turns = quarter_turns(abs(x));
  turns = builder.CreateSelect(has_sign_bit(x), builder.CreateNeg(turns), turns);
  // As a signed number, the fraction is the way from the nearest quarter turn.
  Value* fraction = builder.CreateShl(turns, 2);
  const auto to_word = [&](Value* wide) { return builder.CreateTrunc(wide, builder.getInt64Ty()); };
  Value* nearest = builder.CreateAdd(to_word(builder.CreateLShr(turns, 126)),
                                     to_word(builder.CreateLShr(fraction, 127)));
  constexpr std::uint64_t piece = (std::uint64_t{1} << 43U) - 1;
  const Real top = x.from_integer(to_word(builder.CreateAShr(fraction, 86))) * 0x1p-42;
  const Real middle =
      x.from_integer(builder.CreateAnd(to_word(builder.CreateLShr(fraction, 43)), piece)) * 0x1p-85;
  const Real bottom = x.from_integer(builder.CreateAnd(to_word(fraction), piece)) * 0x1p-128;
  const Wide most = wide_sum(top, middle);
  const Wide r = wide_sum(most.high, most.low + bottom) *
                 Wide{x.constant(f64::half_pi[0]), x.constant(f64::half_pi[1])};
  return sine_of_reduced(r, builder.CreateAdd(nearest, (shift + x.rounder()).bits()));
}

// The leading parts of pi/2 are short, so that their products with n are exact.
Real moderate_f64_sine(Real x, bool cosine) {
  const Real rounded = fma(x, 2 * std::numbers::inv_pi, x.rounder());
  const Real n = rounded - x.rounder();
  const Wide first = wide_sum(fma(n, -f64::half_pi_short[0], x), n * -f64::half_pi_short[1]);
  const Wide second = wide_sum(first.high, n * -f64::half_pi_short[2]);
  const Wide r{second.high, fma(n, -f64::half_pi_short[3], first.low + second.low)};
  return cosine ? sine_of_reduced(r, (rounded + 1).bits())
                : unless(sine_of_reduced(r, rounded.bits()), equal(x, 0), x);
}

// x = n pi + r for the sine, or (n - 1/2) pi + r for the cosine; either is then +-sin(r). The
// subtraction cancels, so it is done in f64.
Real moderate_f32_sine(Real x, bool cosine) {
  const Real angle = x.as_f64();
  const Real rounded = fma(angle, std::numbers::inv_pi, cosine ? 0.5 : 0) + angle.rounder();
  const Real whole = rounded - angle.rounder();
  const Real n = cosine ? whole - 0.5 : whole;
  const Real r = fma(n, -f32::pi[1], fma(n, -f32::pi[0], angle)).as_f32();
  const Real square = r * r;
  return negated_if_odd(copysign(fma(r * square, polynomial(f32::sin, square), r), r),
                        rounded.bits());
}

}  // namespace

Real sine(Real x, bool cosine) {
  const Real size = abs(x);
  Value* is_large =
      x.builder().CreateAnd(greater(size, x.is_double() ? 0x1p20 : 0x1p22), less(size, infinity));
  return unless_rare(x.is_double() ? moderate_f64_sine(x, cosine) : moderate_f32_sine(x, cosine),
                     is_large, {"large_sine", large_sine}, x, x.constant(cosine ? 1 : 0));
}

// The angle from the nearest axis is at most pi/4.
Real atan2(Real y, Real x) {
  const Real across = abs(x);
  const Real up = abs(y);
  Value* is_steep = greater(up, across);
  const Real t = unless(up, is_steep, across) / unless(across, is_steep, up);
  const Real square = t * t;
  Real angle = fma(
      t * square, x.is_double() ? polynomial(f64::atan, square) : polynomial(f32::atan, square), t);
  angle =
      unless(angle, equal(up, across), unless(x.constant(std::numbers::pi / 4), equal(up, 0), 0));

  Value* points_back = has_sign_bit(x);
  angle = unless(angle, x.builder().CreateXor(is_steep, points_back), -angle);
  const Real quarters = unless(unless(x.constant(0), points_back, 2), is_steep, 1);
  const std::array<double, 2>& half_pi = x.is_double() ? f64::half_pi : f32::half_pi;
  return copysign(fma(quarters, half_pi[0], fma(quarters, half_pi[1], angle)), y);
}

}  // namespace hostjit::jit::math
