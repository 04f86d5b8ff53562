#include "jit/common/vector_math.hpp"

#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>

#include <stdexcept>
#include <string>

#include "jit/common/math/functions.hpp"

namespace hostjit::jit {

using ir::Opcode;
using llvm::IRBuilder;
using llvm::Value;

namespace {

// The operations that the C library has bear its names.
Value* call_library(IRBuilder<>& builder, const ir::OperationInfo& operation, Value* x, Value* y) {
  llvm::SmallVector<Value*, 2> arguments{x, y};
  arguments.truncate(static_cast<std::size_t>(operation.min_operands));
  const llvm::SmallVector<llvm::Type*, 2> parameters(arguments.size(), x->getType());
  llvm::CallInst* call = builder.CreateCall(
      builder.GetInsertBlock()->getModule()->getOrInsertFunction(
          operation.name, llvm::FunctionType::get(x->getType(), parameters, false)),
      arguments);
  call->setDoesNotThrow();
  return call;
}

math::Real own_function(MathFunction function, math::Real x, math::Real y) {
  switch (function.opcode) {
    case Opcode::exp:
      return function.variant ? exp_of_non_positive(x) : exp(x);
    case Opcode::expm1:
      return expm1(x);
    case Opcode::log:
      return log(x);
    case Opcode::log1p:
      return log1p(x);
    case Opcode::pow:
      return pow(x, y);
    case Opcode::tanh:
      return tanh(x);
    case Opcode::erf:
      return erf(x);
    case Opcode::sigmoid:
      return sigmoid(x);
    case Opcode::gelu:
      return function.variant ? approximate_gelu(x) : gelu(x);
    case Opcode::sin:
    case Opcode::cos:
      return sine(x, function.opcode == Opcode::cos);
    case Opcode::atan2:
      return atan2(x, y);
    case Opcode::fmod:
      return fmod(x, y);
    default:
      throw std::logic_error("no float form of " + std::string(ir::info(function.opcode).name));
  }
}

}  // namespace

Value* emit_math(IRBuilder<>& builder, MathFunction function, Value* x, Value* y) {
  const bool is_in_library = function.opcode != Opcode::sigmoid && function.opcode != Opcode::gelu;
  if (is_in_library && x->getType()->isDoubleTy() && !targets_gpu(builder)) {
    return call_library(builder, ir::info(function.opcode), x, y);
  }
  return own_function(function, {builder, x}, {builder, y}).value();
}

bool targets_gpu(const IRBuilder<>& builder) {
  return builder.GetInsertBlock()->getModule()->getTargetTriple().isNVPTX();
}

}  // namespace hostjit::jit
