// The exact remainder of floats. LLVM's `frem` is a library call on the CPU, and inexact on NVPTX.
#include "jit/common/control.hpp"
#include "jit/common/math/functions.hpp"

namespace hostjit::jit::math {
namespace {

using llvm::IRBuilder;
using llvm::Value;

// A positive f64 is digits * 2^(exponent - 1075).
struct Digits {
  Value* digits;
  Value* exponent;
};

Digits digits_of(Real size) {
  IRBuilder<>& builder = size.builder();
  Value* one = builder.getInt64(1);
  Value* exponent = builder.CreateBinaryIntrinsic(llvm::Intrinsic::umax,
                                                  builder.CreateLShr(size.bits(), 52), one);
  return {builder.CreateSub(size.bits(), builder.CreateShl(builder.CreateSub(exponent, one), 52)),
          exponent};
}

// Long division of the digits, as many bits at a time as a word has room for.
Real long_remainder(Real dividend, Real divisor) {
  constexpr std::int64_t spare_bits = 11;
  IRBuilder<>& builder = dividend.builder();
  const Digits x = digits_of(dividend);
  const Digits y = digits_of(divisor);
  // Lanes whose results go unused may divide by zero.
  Value* modulus =
      builder.CreateBinaryIntrinsic(llvm::Intrinsic::umax, y.digits, builder.getInt64(1));
  Value* gap = builder.CreateSub(x.exponent, y.exponent);
  Value* rest =
      emit_loop(builder, {builder.getInt64(0), gap, spare_bits, true},
                {builder.CreateURem(x.digits, modulus)}, [&](Value* done, const Carried& carried) {
                  Value* count = least_index(builder, builder.CreateSub(gap, done),
                                             builder.getInt64(spare_bits));
                  return Carried{builder.CreateURem(builder.CreateShl(carried[0], count), modulus)};
                })[0];
  return dividend.from_integer(rest) * 0x1p-52 *
         dividend.from_bits(builder.CreateShl(y.exponent, 52));
}

}  // namespace

// A quotient of 26 bits has exact products with both halves of the divisor.
Real fmod(Real x, Real y) {
  IRBuilder<>& builder = x.builder();
  const Real dividend = abs(x).as_f64();
  const Real divisor = abs(y).as_f64();
  const Real ratio = dividend / divisor;
  Value* is_short = less(ratio, 0x1p26);
  llvm::Type* integers = ratio.value()->getType()->getWithNewType(builder.getInt32Ty());
  const Real quotient = ratio.from_integer(
      builder.CreateFPToSI(unless(ratio.constant(0), is_short, ratio).value(), integers));
  const Wide halves = split(divisor);
  Real rest = fma(-quotient, halves.low, fma(-quotient, halves.high, dividend));
  // The ratio may have rounded up to a whole number.
  rest = unless(rest, less(rest, 0), rest + divisor);
  rest = unless(rest, less(dividend, divisor), dividend);

  Value* is_defined = builder.CreateAnd(less(dividend, infinity), greater(divisor, 0));
  rest = unless_rare(rest, builder.CreateAnd(is_defined, builder.CreateNot(is_short)),
                     {"long_remainder", long_remainder}, dividend, divisor);
  rest = unless(rest.constant(std::numeric_limits<double>::quiet_NaN()), is_defined, rest);
  return copysign(x.is_double() ? rest : rest.as_f32(), x);
}

}  // namespace hostjit::jit::math
