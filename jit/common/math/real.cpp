#include "jit/common/math/real.hpp"

#include <llvm/IR/Module.h>

#include "jit/common/control.hpp"

namespace hostjit::jit::math {

using llvm::IRBuilder;
using llvm::Value;

namespace {

llvm::Function* function_of(llvm::Module& module, RarePath path) {
  if (llvm::Function* known = module.getFunction(path.name)) {
    return known;
  }
  IRBuilder<> builder(module.getContext());
  llvm::Type* real = builder.getDoubleTy();
  auto* function = llvm::Function::Create(llvm::FunctionType::get(real, {real, real}, false),
                                          llvm::Function::InternalLinkage, path.name, module);
  function->setDoesNotThrow();
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  const Real result = path.body({builder, function->getArg(0)}, {builder, function->getArg(1)});
  builder.CreateRet(result.value());
  return function;
}

}  // namespace

Value* Real::bits() const {
  llvm::Type* type = value_->getType();
  return builder_->CreateBitCast(
      value_, type->getWithNewType(builder_->getIntNTy(type->getScalarSizeInBits())));
}

Real Real::as_f64() const {
  return {*builder_, builder_->CreateFPCast(
                         value_, value_->getType()->getWithNewType(builder_->getDoubleTy()))};
}

Real Real::as_f32() const {
  return {*builder_, builder_->CreateFPCast(
                         value_, value_->getType()->getWithNewType(builder_->getFloatTy()))};
}

Real Real::constant(double number) const {
  return {*builder_, llvm::ConstantFP::get(value_->getType(), number)};
}

Real Real::from_bits(Value* bits) const {
  return {*builder_, builder_->CreateBitCast(bits, value_->getType())};
}

Real Real::from_integer(Value* integer) const {
  return {*builder_, builder_->CreateSIToFP(integer, value_->getType())};
}

Real Real::two_to(Value* power) const {
  Value* bias = llvm::ConstantInt::get(power->getType(), is_double() ? 1023 : 127);
  return from_bits(builder_->CreateShl(builder_->CreateAdd(power, bias), fraction_bits()));
}

Real operator-(Real x) { return {x.builder(), x.builder().CreateFNeg(x.value())}; }

Real operator+(Real x, Operand y) {
  return {x.builder(), x.builder().CreateFAdd(x.value(), y.like(x))};
}

Real operator-(Real x, Operand y) {
  return {x.builder(), x.builder().CreateFSub(x.value(), y.like(x))};
}

Real operator*(Real x, Operand y) {
  return {x.builder(), x.builder().CreateFMul(x.value(), y.like(x))};
}

Real operator/(Real x, Operand y) {
  return {x.builder(), x.builder().CreateFDiv(x.value(), y.like(x))};
}

Real fma(Real x, Operand y, Operand z) {
  return {x.builder(), x.builder().CreateIntrinsic(llvm::Intrinsic::fmuladd, {x.value()->getType()},
                                                   {x.value(), y.like(x), z.like(x)})};
}

Real abs(Real x) {
  return {x.builder(), x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value())};
}

Real copysign(Real size, Real sign) {
  return {size.builder(), size.builder().CreateCopySign(size.value(), sign.value())};
}

Value* less(Real x, Operand y) { return x.builder().CreateFCmpOLT(x.value(), y.like(x)); }
Value* greater(Real x, Operand y) { return x.builder().CreateFCmpOGT(x.value(), y.like(x)); }
Value* equal(Real x, Operand y) { return x.builder().CreateFCmpOEQ(x.value(), y.like(x)); }
Value* has_sign_bit(Real x) { return x.builder().CreateIsNeg(x.bits()); }

Real unless(Real x, Value* condition, Operand exception) {
  return {x.builder(), x.builder().CreateSelect(condition, exception.like(x), x.value())};
}

Real at_most(Real x, double limit) { return unless(x, less(x.constant(limit), x), limit); }
Real at_least(Real x, double limit) { return unless(x, greater(x.constant(limit), x), limit); }

// Horner's rule in x squared, on pairs of terms: half the latency for one more product.
Real polynomial(std::span<const double> terms, Real x) {
  const auto pair = [&](std::size_t first) {
    return first + 1 < terms.size() ? fma(x, terms[first + 1], terms[first])
                                    : x.constant(terms[first]);
  };
  const Real square = x * x;
  std::size_t first = (terms.size() - 1) / 2 * 2;
  Real sum = pair(first);
  while ((first -= 2) > 0) {
    sum = fma(sum, square, pair(first));
  }
  // The largest terms come last, one at a time, which rounds least.
  return fma(fma(sum, x, terms[1]), x, terms[0]);
}

Real unless_rare(Real usual, Value* is_rare, RarePath path, Real x, Real y) {
  IRBuilder<>& builder = usual.builder();
  llvm::Function* function = function_of(*builder.GetInsertBlock()->getModule(), path);
  const auto call = [&](Value* first, Value* second) {
    Value* result = builder.CreateCall(
        function, {Real(builder, first).as_f64().value(), Real(builder, second).as_f64().value()});
    return builder.CreateFPCast(result, first->getType());
  };
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(usual.value()->getType());
  const auto call_for_each_lane = [&] {
    const LoopRange lanes{builder.getInt64(0), builder.getInt64(vector->getNumElements())};
    Value* results =
        emit_loop(builder, lanes, {usual.value()}, [&](Value* lane, const Carried& so_far) {
          Value* result = call(builder.CreateExtractElement(x.value(), lane),
                               builder.CreateExtractElement(y.value(), lane));
          return Carried{builder.CreateInsertElement(so_far[0], result, lane)};
        })[0];
    return builder.CreateSelect(is_rare, results, usual.value());
  };
  Value* any_is_rare = vector != nullptr ? builder.CreateOrReduce(is_rare) : is_rare;
  return {
      builder,
      emit_choice(
          builder, builder.CreateNot(any_is_rare), [&] { return usual.value(); },
          [&] { return vector != nullptr ? call_for_each_lane() : call(x.value(), y.value()); })};
}

Wide split(Real x) {
  const Real high = x.from_bits(x.builder().CreateAnd(x.bits(), ~std::uint64_t{0} << 27U));
  return {high, x - high};
}

// Knuth's two-sum.
Wide wide_sum(Real x, Operand y) {
  const Real sum = x + y;
  const Real from_y = sum - x;
  return {sum, (x - (sum - from_y)) - (from_y - y)};
}

// Dekker's product: the products of the halves are exact.
Wide wide_product(Real x, Real y) {
  const Real product = x * y;
  const Wide a = split(x);
  const Wide b = split(y);
  const Real most = fma(a.high, b.high, -product);
  return {product, fma(a.low, b.low, fma(a.low, b.high, fma(a.high, b.low, most)))};
}

Wide operator+(Wide x, Wide y) {
  const Wide sum = wide_sum(x.high, y.high);
  return {sum.high, sum.low + (x.low + y.low)};
}

Wide operator*(Wide x, Wide y) {
  const Wide product = wide_product(x.high, y.high);
  return {product.high, fma(x.high, y.low, fma(x.low, y.high, product.low))};
}

}  // namespace hostjit::jit::math
