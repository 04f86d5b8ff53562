// Floats of emitted code, with operators, so that a formula reads as one. Each operator is one
// instruction, rounded by itself.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/IRBuilder.h>

#include <limits>
#include <span>

namespace hostjit::jit::math {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// An f32 or an f64, or a vector of them.
class Real {
 public:
  Real(llvm::IRBuilder<>& builder, llvm::Value* value) : builder_(&builder), value_(value) {}

  llvm::IRBuilder<>& builder() const { return *builder_; }
  llvm::Value* value() const { return value_; }
  bool is_double() const { return value_->getType()->getScalarType()->isDoubleTy(); }
  unsigned fraction_bits() const { return is_double() ? 52 : 23; }
  // Adding this rounds a small float to an integer, which then lies in the low bits of the sum.
  double rounder() const { return is_double() ? 0x1.8p52 : 0x1.8p23; }

  llvm::Value* bits() const;
  Real as_f64() const;
  Real as_f32() const;

  // These give values of this one's type.
  Real constant(double number) const;
  Real from_bits(llvm::Value* bits) const;
  Real from_integer(llvm::Value* integer) const;
  // Only the bits of `power` that reach the exponent or the sign count.
  Real two_to(llvm::Value* power) const;

 private:
  llvm::IRBuilder<>* builder_;
  llvm::Value* value_;
};

// A `Real`, or a number that takes the type of the `Real` beside it.
class Operand {
 public:
  Operand(Real real) : value_(real.value()) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}   // NOLINT(google-explicit-constructor)

  llvm::Value* like(Real model) const {
    return value_ != nullptr ? value_ : model.constant(number_).value();
  }

 private:
  llvm::Value* value_ = nullptr;
  double number_ = 0;
};

Real operator-(Real x);
Real operator+(Real x, Operand y);
Real operator-(Real x, Operand y);
Real operator*(Real x, Operand y);
Real operator/(Real x, Operand y);
// x y + z. It is fused only where the target can, so no formula may count on that.
Real fma(Real x, Operand y, Operand z);
Real abs(Real x);
Real copysign(Real size, Real sign);

// These are false of NaN.
llvm::Value* less(Real x, Operand y);
llvm::Value* greater(Real x, Operand y);
llvm::Value* equal(Real x, Operand y);
llvm::Value* has_sign_bit(Real x);

// `x`, but `exception` in the lanes where `condition` holds.
Real unless(Real x, llvm::Value* condition, Operand exception);
// These two keep NaN.
Real at_most(Real x, double limit);
Real at_least(Real x, double limit);

// The constant term comes first, and there are three or more.
Real polynomial(std::span<const double> terms, Real x);

// A function of two f64 scalars, for the rare operands that straight code cannot take.
struct RarePath {
  const char* name;
  Real (*body)(Real, Real);
};

// `usual`, but `path` of `x` and `y` where `is_rare`. A module holds one copy of each path.
Real unless_rare(Real usual, llvm::Value* is_rare, RarePath path, Real x, Real y);

// An unevaluated sum of two f64, good for about 75 bits.
struct Wide {
  Real high;
  Real low;
};

// The leading 26 bits of an f64, and the rest.
Wide split(Real x);
Wide wide_sum(Real x, Operand y);
Wide wide_product(Real x, Real y);
Wide operator+(Wide x, Wide y);
Wide operator*(Wide x, Wide y);

}  // namespace hostjit::jit::math
