#include "jit/kernels/vector_math.hpp"

#include <llvm/IR/Module.h>

#include <array>
#include <limits>
#include <numbers>
#include <span>

#include "jit/kernels/control.hpp"

namespace hostjit::jit {

using ir::Opcode;
using llvm::IRBuilder;
using llvm::Value;

namespace {

// From fit_polynomials.py, which says what each approximates.
constexpr std::array exp_terms{0.49999997, 0.166665465, 0.0416674353, 0.00836627744, 0.00138707261};
constexpr std::array exp2_terms{0.693147182,   0.240226477,   0.0555035993,
                                0.00961850584, 0.00133908063, 0.000153264613};
constexpr std::array log_terms{-0.499999881, 0.333333254,  -0.250016093, 0.200020134,  -0.166084304,
                               0.141805962,  -0.132475004, 0.129147291,  -0.0762317032};
constexpr std::array erf_terms{-0.128379166,   -0.636619568,   -0.102776304,
                               0.0191478226,   0.000169503386, -0.00167567364,
                               0.000637360383, -0.00011885992, 9.38773064e-06};
constexpr std::array normal_tail_terms{
    -1.15111434,     -0.459112942,   -0.0528108329,   0.0075259204,   -0.000477936264,
    -5.73255129e-05, 1.64664416e-05, -1.63123013e-06, 7.73020972e-08, -1.45445944e-09};
constexpr std::array sin_terms{-0.166666597, 0.00833306927, -0.000198097783, 2.60610318e-06};

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr unsigned fraction_bits = 23;
constexpr std::int64_t exponent_bias = 127;

// Adding this rounds a small float to an integer, which then lies in the low bits of the sum.
constexpr double rounder = 0x1.8p23;

// The high parts are short, so that their products with the integers that occur are exact.
constexpr double ln2_high = 0x1.62e4p-1;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;
constexpr double pi_high = 0x1.921fb54p1;
constexpr double pi_low = 0x1.10b4611a62633p-29;
constexpr double largest_reduced_angle = 0x1p22;

Value* call_library(IRBuilder<>& builder, std::string name, llvm::ArrayRef<Value*> arguments) {
  llvm::Type* type = arguments.front()->getType();
  name += type->isFloatTy() ? "f" : "";
  const llvm::SmallVector<llvm::Type*, 2> parameters(arguments.size(), type);
  llvm::CallInst* call =
      builder.CreateCall(builder.GetInsertBlock()->getModule()->getOrInsertFunction(
                             name, llvm::FunctionType::get(type, parameters, false)),
                         arguments);
  call->setDoesNotThrow();
  return call;
}

// The functions of one type of operand.
class Math {
 public:
  Math(IRBuilder<>& builder, llvm::Type* type)
      : builder_(builder), type_(type), bits_type_(type->getWithNewType(builder.getInt32Ty())) {}

  Value* exp(Value* x) {
    if (is_double()) {
      return call_library(builder_, "exp", x);
    }
    // Two factors reach the subnormals. At the lower limit both are zero, which spares masked
    // attention scores the slow path that processors take on underflow.
    const Reduced reduced = reduce_by_ln2(at_least(at_most(x, 89), -176));
    Value* power = builder_.CreateSub(bits(reduced.rounded), bits(real(rounder)));
    Value* half = builder_.CreateAShr(power, 1);
    Value* fraction = add(reduced.less_one, real(1));
    return multiply(multiply(fraction, two_to(half)), two_to(builder_.CreateSub(power, half)));
  }

  Value* log(Value* x) {
    if (is_double()) {
      return call_library(builder_, "log", x);
    }
    Value* is_subnormal = builder_.CreateFCmpOLT(x, real(0x1p-126));
    Value* normal = builder_.CreateSelect(is_subnormal, multiply(x, real(0x1p23)), x);
    // x = 2^power * (1 + f), with 1 + f between the roots of one half and of two.
    Value* least = bits(real(std::numbers::sqrt2 / 2));
    Value* above = builder_.CreateSub(bits(normal), least);
    Value* power = builder_.CreateSIToFP(builder_.CreateAShr(above, fraction_bits), type_);
    power = add(power, builder_.CreateSelect(is_subnormal, real(-23), real(0)));
    Value* fraction = builder_.CreateAnd(above, (1U << fraction_bits) - 1);
    Value* f = add(from_bits(builder_.CreateAdd(fraction, least)), real(-1));
    Value* small = fma(multiply(f, f), polynomial(log_terms, f), multiply(power, real(ln2_low)));
    Value* result = fma(power, real(ln2_high), add(small, f));
    result = builder_.CreateSelect(builder_.CreateFCmpOLT(x, real(infinity)), result, x);
    result = builder_.CreateSelect(builder_.CreateFCmpOEQ(x, real(0)), real(-infinity), result);
    return builder_.CreateSelect(builder_.CreateFCmpOLT(x, real(0)),
                                 llvm::ConstantFP::getQNaN(type_), result);
  }

  Value* tanh(Value* x) {
    if (is_double()) {
      return call_library(builder_, "tanh", x);
    }
    Value* size = at_most(absolute(x), 10);
    Value* grown = exp_less_one(add(size, size));
    return builder_.CreateCopySign(builder_.CreateFDiv(grown, add(grown, real(2))), x);
  }

  // 1 - exp(log(erfc)), which keeps its relative accuracy near zero.
  Value* erf(Value* x) {
    if (is_double()) {
      return call_library(builder_, "erf", x);
    }
    Value* size = at_most(absolute(x), 4);
    Value* logarithm = fma(size, polynomial(erf_terms, size), builder_.CreateFNeg(size));
    return builder_.CreateCopySign(exp_less_one(logarithm), x);
  }

  Value* sigmoid(Value* x) { return over_one_plus_exp(real(1), builder_.CreateFNeg(x)); }

  Value* gelu(Value* x) {
    if (is_double()) {
      Value* scaled = multiply(x, real(-std::numbers::sqrt2 / 2));
      return multiply(multiply(x, real(0.5)), call_library(builder_, "erfc", scaled));
    }
    // The normal distribution's tail is 2^logarithm. At the limit the power's bits are zero.
    Value* size = at_most(absolute(x), 13);
    Value* logarithm = fma(size, polynomial(normal_tail_terms, size), real(-1));
    Value* rounded = add(logarithm, real(rounder));
    Value* rest = builder_.CreateFSub(logarithm, add(rounded, real(-rounder)));
    Value* tail = multiply(fma(rest, polynomial(exp2_terms, rest), real(1)), two_to(bits(rounded)));
    return multiply(x, builder_.CreateSelect(builder_.CreateFCmpOLT(x, real(0)), tail,
                                             builder_.CreateFSub(real(1), tail)));
  }

  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  Value* approximate_gelu(Value* x) {
    constexpr double scale = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return over_one_plus_exp(x,
                             multiply(x, fma(multiply(x, x), real(scale * 0.044715), real(scale))));
  }

  Value* sine(Value* x, bool cosine) {
    const char* name = cosine ? "cos" : "sin";
    if (is_double()) {
      return call_library(builder_, name, x);
    }
    Value* is_large = builder_.CreateFCmpOGT(absolute(x), real(largest_reduced_angle));
    Value* any_large = type_->isVectorTy() ? builder_.CreateOrReduce(is_large) : is_large;
    Value* moderate = moderate_sine(x, cosine);
    return emit_choice(
        builder_, builder_.CreateNot(any_large), [&] { return moderate; },
        [&] { return builder_.CreateSelect(is_large, call_for_each_lane(name, x), moderate); });
  }

 private:
  // x = n ln 2 + r.
  struct Reduced {
    Value* rounded;   // n + rounder
    Value* less_one;  // exp(r) - 1
  };

  Reduced reduce_by_ln2(Value* x) {
    Value* rounded = fma(x, real(std::numbers::log2e), real(rounder));
    Value* n = add(rounded, real(-rounder));
    Value* r = fma(n, real(-ln2_low), fma(n, real(-ln2_high), x));
    return {rounded, fma(multiply(r, r), polynomial(exp_terms, r), r)};
  }

  // For x of a size below 87.
  Value* exp_less_one(Value* x) {
    const Reduced reduced = reduce_by_ln2(x);
    Value* scale = two_to(bits(reduced.rounded));
    return fma(scale, reduced.less_one, add(scale, real(-1)));
  }

  Value* over_one_plus_exp(Value* numerator, Value* x) {
    return builder_.CreateFDiv(numerator, add(exp(x), real(1)));
  }

  // x = n pi + r for the sine, or (n - 1/2) pi + r for the cosine; either is then +-sin(r). The
  // subtraction cancels, so it is done in f64.
  Value* moderate_sine(Value* x, bool cosine) {
    Math wide(builder_, type_->getWithNewType(builder_.getDoubleTy()));
    constexpr double wide_rounder = 0x1.8p52;
    Value* angle = builder_.CreateFPExt(x, wide.type_);
    Value* turns = wide.fma(angle, wide.real(std::numbers::inv_pi), wide.real(cosine ? 0.5 : 0));
    Value* rounded = add(turns, wide.real(wide_rounder));
    Value* n = add(rounded, wide.real(-wide_rounder));
    n = cosine ? add(n, wide.real(-0.5)) : n;
    Value* r = builder_.CreateFPTrunc(
        wide.fma(n, wide.real(-pi_low), wide.fma(n, wide.real(-pi_high), angle)), type_);
    Value* square = multiply(r, r);
    Value* result =
        builder_.CreateCopySign(fma(multiply(r, square), polynomial(sin_terms, square), r), r);
    Value* count = builder_.CreateBitCast(rounded, type_->getWithNewType(builder_.getInt64Ty()));
    Value* sign = builder_.CreateShl(builder_.CreateTrunc(count, bits_type_), 31);
    return from_bits(builder_.CreateXor(bits(result), sign));
  }

  Value* call_for_each_lane(const char* name, Value* x) {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type_);
    if (vector == nullptr) {
      return call_library(builder_, name, x);
    }
    const LoopRange lanes{builder_.getInt64(0), builder_.getInt64(vector->getNumElements())};
    return emit_loop(builder_, lanes, {x}, [&](Value* lane, const Carried& so_far) {
      Value* result = call_library(builder_, name, builder_.CreateExtractElement(x, lane));
      return Carried{builder_.CreateInsertElement(so_far[0], result, lane)};
    })[0];
  }

  // Horner's rule in x squared, on pairs of terms: half the latency for one more product.
  Value* polynomial(std::span<const double> terms, Value* x) {
    Value* square = multiply(x, x);
    Value* sum = nullptr;
    for (std::size_t pair = (terms.size() + 1) / 2; pair-- > 1;) {
      Value* low = real(terms[2 * pair]);
      Value* both = 2 * pair + 1 < terms.size() ? fma(real(terms[2 * pair + 1]), x, low) : low;
      sum = sum == nullptr ? both : fma(sum, square, both);
    }
    // The largest terms come last, one at a time, which rounds least.
    return fma(fma(sum, x, real(terms[1])), x, real(terms[0]));
  }

  // Only the low nine bits of `power` count.
  Value* two_to(Value* power) {
    Value* biased = builder_.CreateAdd(power, llvm::ConstantInt::get(bits_type_, exponent_bias));
    return from_bits(builder_.CreateShl(biased, fraction_bits));
  }

  // These two keep NaN.
  Value* at_most(Value* x, double limit) {
    return builder_.CreateSelect(builder_.CreateFCmpOLT(real(limit), x), real(limit), x);
  }
  Value* at_least(Value* x, double limit) {
    return builder_.CreateSelect(builder_.CreateFCmpOGT(real(limit), x), real(limit), x);
  }

  bool is_double() const { return type_->getScalarType()->isDoubleTy(); }
  Value* real(double value) const { return llvm::ConstantFP::get(type_, value); }
  Value* bits(Value* x) { return builder_.CreateBitCast(x, bits_type_); }
  Value* from_bits(Value* x) { return builder_.CreateBitCast(x, type_); }
  Value* absolute(Value* x) { return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Value* add(Value* x, Value* y) { return builder_.CreateFAdd(x, y); }
  Value* multiply(Value* x, Value* y) { return builder_.CreateFMul(x, y); }
  Value* fma(Value* x, Value* y, Value* z) {
    return builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {type_}, {x, y, z});
  }

  IRBuilder<>& builder_;
  llvm::Type* type_;
  llvm::Type* bits_type_;
};

}  // namespace

Value* emit_transcendental(IRBuilder<>& builder, Opcode opcode, bool approximate, Value* value) {
  Math math(builder, value->getType());
  switch (opcode) {
    case Opcode::exp:
      return math.exp(value);
    case Opcode::log:
      return math.log(value);
    case Opcode::tanh:
      return math.tanh(value);
    case Opcode::erf:
      return math.erf(value);
    case Opcode::sigmoid:
      return math.sigmoid(value);
    case Opcode::gelu:
      return approximate ? math.approximate_gelu(value) : math.gelu(value);
    case Opcode::sin:
    case Opcode::cos:
      return math.sine(value, opcode == Opcode::cos);
    default:
      throw std::logic_error("no float form of " + std::string(ir::info(opcode).name));
  }
}

Value* emit_power(IRBuilder<>& builder, Value* base, Value* exponent) {
  return call_library(builder, "pow", {base, exponent});
}

}  // namespace hostjit::jit
