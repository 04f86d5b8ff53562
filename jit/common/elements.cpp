#include "jit/common/elements.hpp"

#include <llvm/IR/Module.h>

#include "base/philox.hpp"
#include "jit/common/control.hpp"
#include "jit/common/vector_math.hpp"

namespace hostjit::jit {

using ir::Opcode;
using llvm::CmpInst;
using llvm::IRBuilder;
using llvm::Value;

namespace {

Value* integer_like(Value* model, std::int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}

Value* real_like(Value* model, double value) {
  return llvm::ConstantFP::get(model->getType(), value);
}

// The type with as many lanes as `model`.
llvm::Type* shaped_like(Value* model, llvm::Type* element) {
  return model->getType()->getWithNewType(element);
}

bool is_signed(DType dtype) { return dtype != DType::u8 && dtype != DType::boolean; }

Value* float_from_bits(IRBuilder<>& builder, Value* bits) {
  return builder.CreateBitCast(bits, shaped_like(bits, builder.getFloatTy()));
}

Value* bits_of_float(IRBuilder<>& builder, Value* value) {
  return builder.CreateBitCast(value, shaped_like(value, builder.getInt32Ty()));
}

// Drops the low `count` bits, rounding to nearest even.
Value* round_off(IRBuilder<>& builder, Value* bits, unsigned count) {
  Value* odd = builder.CreateAnd(builder.CreateLShr(bits, count), 1);
  Value* raised = builder.CreateAdd(bits, integer_like(bits, (std::int64_t{1} << (count - 1)) - 1));
  return builder.CreateLShr(builder.CreateAdd(raised, odd), count);
}

// f16 has 13 fewer bits of fraction than f32, and an exponent bias that is less by 112.
constexpr unsigned f16_shift = 13;
constexpr std::int64_t f16_rebias = std::int64_t{112} << 23;
constexpr std::int64_t f16_infinity = 0x7C00;
constexpr std::int64_t f16_least_normal = 0x0400;

Value* widen_f16(IRBuilder<>& builder, Value* bits) {
  Value* magnitude = builder.CreateAnd(bits, 0x7FFF);
  Value* special = builder.CreateICmpSGE(magnitude, integer_like(bits, f16_infinity));
  Value* rebias = builder.CreateSelect(special, integer_like(bits, 2 * f16_rebias),
                                       integer_like(bits, f16_rebias));
  Value* normal = builder.CreateAdd(builder.CreateShl(magnitude, f16_shift), rebias);
  Value* steps = builder.CreateSIToFP(magnitude, shaped_like(bits, builder.getFloatTy()));
  Value* subnormal = bits_of_float(builder, builder.CreateFMul(steps, real_like(steps, 0x1p-24)));
  Value* is_subnormal = builder.CreateICmpSLT(magnitude, integer_like(bits, f16_least_normal));
  return builder.CreateOr(builder.CreateSelect(is_subnormal, subnormal, normal),
                          builder.CreateShl(builder.CreateAnd(bits, 0x8000), 16));
}

Value* narrow_to_f16(IRBuilder<>& builder, Value* value) {
  Value* bits = bits_of_float(builder, value);
  Value* magnitude = builder.CreateAnd(bits, 0x7FFFFFFF);
  Value* size = float_from_bits(builder, magnitude);
  Value* normal =
      round_off(builder, builder.CreateSub(magnitude, integer_like(bits, f16_rebias)), f16_shift);
  // Beside one half, floats are as far apart as f16's subnormals: the addition rounds.
  Value* half = real_like(value, 0.5);
  Value* subnormal = builder.CreateSub(bits_of_float(builder, builder.CreateFAdd(size, half)),
                                       bits_of_float(builder, half));
  Value* result = builder.CreateSelect(builder.CreateFCmpOLT(size, real_like(value, 0x1p-14)),
                                       subnormal, normal);
  result = builder.CreateSelect(builder.CreateFCmpOGE(size, real_like(value, 0x1p16)),
                                integer_like(bits, f16_infinity), result);
  result =
      builder.CreateSelect(builder.CreateFCmpUNO(value, value), integer_like(bits, 0x7E00), result);
  return builder.CreateOr(result, builder.CreateAnd(builder.CreateLShr(bits, 16), 0x8000));
}

Value* widen_half(IRBuilder<>& builder, Value* value, DType dtype, bool converts_f16) {
  if (dtype == DType::f16 && (converts_f16 || targets_gpu(builder))) {
    Value* half = builder.CreateBitCast(value, shaped_like(value, builder.getHalfTy()));
    return builder.CreateFPExt(half, shaped_like(value, builder.getFloatTy()));
  }
  Value* bits = builder.CreateZExt(value, shaped_like(value, builder.getInt32Ty()));
  return float_from_bits(
      builder, dtype == DType::f16 ? widen_f16(builder, bits) : builder.CreateShl(bits, 16));
}

Value* narrow_to_half(IRBuilder<>& builder, Value* value, DType dtype, bool converts_f16) {
  llvm::Type* type = shaped_like(value, builder.getInt16Ty());
  if (dtype == DType::bf16 && !targets_gpu(builder)) {
    Value* rounded = round_off(builder, bits_of_float(builder, value), 16);
    Value* is_nan = builder.CreateFCmpUNO(value, value);
    return builder.CreateTrunc(builder.CreateSelect(is_nan, integer_like(rounded, 0x7FC0), rounded),
                               type);
  }
  if (converts_f16 || targets_gpu(builder)) {
    // The fence keeps LLVM from merging this with an earlier conversion, into a library call.
    Value* fenced = builder.CreateArithmeticFence(value, value->getType());
    llvm::Type* narrow = dtype == DType::f16 ? builder.getHalfTy() : builder.getBFloatTy();
    Value* half = builder.CreateFPTrunc(fenced, shaped_like(value, narrow));
    return builder.CreateBitCast(half, type);
  }
  return builder.CreateTrunc(narrow_to_f16(builder, value), type);
}

// As an f32, towards zero, but with the last bit set if anything was lost. Rounding that to fewer
// bits gives what rounding the number itself would.
Value* round_to_odd(IRBuilder<>& builder, Value* value, DType dtype) {
  if (dtype == DType::i64) {
    // The same way, into the 53 bits of an f64.
    constexpr std::int64_t spare = (1 << 11) - 1;
    Value* sticky = builder.CreateAdd(builder.CreateAnd(value, spare), integer_like(value, spare));
    Value* shortened = builder.CreateAnd(builder.CreateOr(value, sticky), ~spare);
    Value* fits =
        builder.CreateICmpULE(builder.CreateAdd(value, integer_like(value, std::int64_t{1} << 53)),
                              integer_like(value, std::int64_t{1} << 54));
    value = builder.CreateSelect(fits, value, shortened);
  }
  Value* exact = emit_cast(builder, value, dtype, DType::f64);
  Value* nearest = emit_cast(builder, exact, DType::f64, DType::f32);
  Value* back = emit_cast(builder, nearest, DType::f32, DType::f64);
  const auto size = [&](Value* each) {
    return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, each);
  };
  Value* bits = bits_of_float(builder, nearest);
  const auto as_bit = [&](Value* truth) { return builder.CreateZExt(truth, bits->getType()); };
  bits = builder.CreateSub(bits, as_bit(builder.CreateFCmpOGT(size(back), size(exact))));
  return float_from_bits(builder,
                         builder.CreateOr(bits, as_bit(builder.CreateFCmpONE(back, exact))));
}

Value* truncate_to_i64(IRBuilder<>& builder, Value* value) {
  Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  Value* fits = builder.CreateFCmpOLT(size, real_like(value, 0x1p63));
  return builder.CreateFPToSI(builder.CreateSelect(fits, value, real_like(value, -0x1p63)),
                              shaped_like(value, builder.getInt64Ty()));
}

Value* compare(IRBuilder<>& builder, Opcode opcode, DType dtype, Value* left, Value* right) {
  const auto with = [&](CmpInst::Predicate real, CmpInst::Predicate signed_integer,
                        CmpInst::Predicate unsigned_integer) {
    const CmpInst::Predicate integer = is_signed(dtype) ? signed_integer : unsigned_integer;
    return builder.CreateCmp(is_float(dtype) ? real : integer, left, right);
  };
  switch (opcode) {
    case Opcode::eq:
      return with(CmpInst::FCMP_OEQ, CmpInst::ICMP_EQ, CmpInst::ICMP_EQ);
    case Opcode::ne:
      return with(CmpInst::FCMP_UNE, CmpInst::ICMP_NE, CmpInst::ICMP_NE);
    case Opcode::lt:
      return with(CmpInst::FCMP_OLT, CmpInst::ICMP_SLT, CmpInst::ICMP_ULT);
    case Opcode::le:
      return with(CmpInst::FCMP_OLE, CmpInst::ICMP_SLE, CmpInst::ICMP_ULE);
    case Opcode::gt:
      return with(CmpInst::FCMP_OGT, CmpInst::ICMP_SGT, CmpInst::ICMP_UGT);
    default:
      return with(CmpInst::FCMP_OGE, CmpInst::ICMP_SGE, CmpInst::ICMP_UGE);
  }
}

// `floordiv` or `rem`. The quotient is taken from the exact remainder, as Python does.
Value* divide_reals(IRBuilder<>& builder, Opcode opcode, Value* left, Value* right) {
  Value* zero = real_like(left, 0);
  Value* one = real_like(left, 1);
  Value* remainder = emit_math(builder, {Opcode::fmod}, left, right);
  Value* signs_differ =
      builder.CreateXor(builder.CreateFCmpOLT(remainder, zero), builder.CreateFCmpOLT(right, zero));
  Value* overshot = builder.CreateAnd(builder.CreateFCmpUNE(remainder, zero), signs_differ);
  if (opcode == Opcode::rem) {
    return builder.CreateSelect(overshot, builder.CreateFAdd(remainder, right), remainder);
  }
  Value* nearly = builder.CreateFDiv(builder.CreateFSub(left, remainder), right);
  nearly = builder.CreateSelect(overshot, builder.CreateFSub(nearly, one), nearly);
  Value* whole = builder.CreateUnaryIntrinsic(llvm::Intrinsic::floor, nearly);
  Value* fell_short =
      builder.CreateFCmpOGT(builder.CreateFSub(nearly, whole), real_like(left, 0.5));
  whole = builder.CreateSelect(fell_short, builder.CreateFAdd(whole, one), whole);
  Value* quotient = builder.CreateFDiv(left, right);
  whole = builder.CreateSelect(builder.CreateFCmpOEQ(nearly, zero),
                               builder.CreateCopySign(zero, quotient), whole);
  return builder.CreateSelect(builder.CreateFCmpOEQ(right, zero), quotient, whole);
}

Value* divide_integers(IRBuilder<>& builder, Opcode opcode, DType dtype, Value* left,
                       Value* right) {
  Value* zero = llvm::Constant::getNullValue(left->getType());
  Value* one = llvm::ConstantInt::get(left->getType(), 1);
  Value* divisor = builder.CreateSelect(builder.CreateICmpEQ(right, zero), one, right);
  if (!is_signed(dtype)) {
    return opcode == Opcode::floordiv ? builder.CreateUDiv(left, divisor)
                                      : builder.CreateURem(left, divisor);
  }
  // The least integer over -1 would trap.
  Value* negates = builder.CreateICmpEQ(right, integer_like(right, -1));
  divisor = builder.CreateSelect(negates, one, divisor);
  Value* remainder = builder.CreateSRem(left, divisor);
  if (opcode == Opcode::fmod) {
    return remainder;
  }
  Value* overshot =
      builder.CreateAnd(builder.CreateICmpNE(remainder, zero),
                        builder.CreateICmpSLT(builder.CreateXor(remainder, divisor), zero));
  if (opcode == Opcode::rem) {
    return builder.CreateSelect(overshot, builder.CreateAdd(remainder, divisor), remainder);
  }
  Value* quotient = builder.CreateSub(builder.CreateSDiv(left, divisor),
                                      builder.CreateZExt(overshot, left->getType()));
  return builder.CreateSelect(negates, builder.CreateNeg(left), quotient);
}

// `i64 (i64 base, i64 exponent)`, by squaring. It is a function so that its users get no new block.
llvm::Function* integer_power_function(llvm::Module& module) {
  constexpr const char* name = "integer_power";
  if (llvm::Function* known = module.getFunction(name)) {
    return known;
  }
  IRBuilder<> builder(module.getContext());
  llvm::Type* word = builder.getInt64Ty();
  auto* function = llvm::Function::Create(llvm::FunctionType::get(word, {word, word}, false),
                                          llvm::Function::InternalLinkage, name, module);
  function->setDoesNotThrow();
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  Value* base = function->getArg(0);
  Value* exponent = function->getArg(1);
  Value* zero = builder.getInt64(0);
  Value* one = builder.getInt64(1);
  Value* leading =
      builder.CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, exponent, builder.getFalse());
  Value* length = builder.CreateSub(builder.getInt64(64), leading);
  const Carried result = emit_loop(
      builder, {zero, length, 1, true}, {one, base}, [&](Value* bit, const Carried& carried) {
        Value* is_set = builder.CreateTrunc(builder.CreateLShr(exponent, bit), builder.getInt1Ty());
        return Carried{builder.CreateMul(carried[0], builder.CreateSelect(is_set, carried[1], one)),
                       builder.CreateMul(carried[1], carried[1])};
      });
  // For 1 and -1, a negative exponent read as unsigned gives the right result.
  Value* is_unit = builder.CreateICmpULE(builder.CreateAdd(base, one), builder.getInt64(2));
  Value* is_whole = builder.CreateOr(builder.CreateICmpSGE(exponent, zero), is_unit);
  builder.CreateRet(builder.CreateSelect(is_whole, result[0], zero));
  return function;
}

// Only for scalars: schedules give a kernel with such a power one lane.
Value* integer_power(IRBuilder<>& builder, DType dtype, Value* base, Value* exponent) {
  Value* power = builder.CreateCall(integer_power_function(*builder.GetInsertBlock()->getModule()),
                                    {emit_cast(builder, base, dtype, DType::i64),
                                     emit_cast(builder, exponent, dtype, DType::i64)});
  return emit_cast(builder, power, DType::i64, dtype);
}

// A negative count shifts every bit out, as one that is too large does.
Value* shift(IRBuilder<>& builder, Opcode opcode, DType dtype, Value* value, Value* count) {
  Value* most = integer_like(count, 8 * size_of(dtype) - 1);
  Value* fits = builder.CreateICmpULE(count, most);
  Value* bounded = builder.CreateSelect(fits, count, most);
  if (opcode == Opcode::shift_right && is_signed(dtype)) {
    return builder.CreateAShr(value, bounded);
  }
  Value* moved = opcode == Opcode::shift_left ? builder.CreateShl(value, bounded)
                                              : builder.CreateLShr(value, bounded);
  return builder.CreateSelect(fits, moved, integer_like(value, 0));
}

// Each word is the low half of a 64-bit lane, which is all that a widening multiplication reads.
Value* random_bits(IRBuilder<>& builder, Value* key, Value* counter) {
  const auto low = [&](Value* bits) { return builder.CreateAnd(bits, 0xFFFFFFFFU); };
  const auto high = [&](Value* bits) { return builder.CreateLShr(bits, 32); };
  Value* zero = integer_like(counter, 0);
  std::array words{counter, high(counter), zero, zero};
  const std::array keys{key, high(key)};
  for (std::int64_t round = 0; round < philox::rounds; ++round) {
    const std::array before = words;
    for (std::size_t half = 0; half < 2; ++half) {
      Value* product = builder.CreateMul(low(before[2 - 2 * half]),
                                         integer_like(counter, philox::multipliers[1 - half]));
      Value* bumped = builder.CreateAdd(keys[half], integer_like(key, round * philox::bumps[half]));
      words[2 * half] =
          builder.CreateXor(builder.CreateXor(high(product), before[2 * half + 1]), bumped);
      words[2 * half + 1] = product;
    }
  }
  return builder.CreateOr(builder.CreateShl(words[1], 32), low(words[0]));
}

Value* emit_real(IRBuilder<>& builder, const ElementOperation& operation, Value* left,
                 Value* right) {
  switch (operation.opcode) {
    case Opcode::add:
      return builder.CreateFAdd(left, right);
    case Opcode::sub:
      return builder.CreateFSub(left, right);
    case Opcode::mul:
      return builder.CreateFMul(left, right);
    case Opcode::div:
      return builder.CreateFDiv(left, right);
    case Opcode::floordiv:
    case Opcode::rem:
      return divide_reals(builder, operation.opcode, left, right);
    case Opcode::floor:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::floor, left);
    case Opcode::ceil:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::ceil, left);
    case Opcode::round:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, left);
    case Opcode::trunc:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, left);
    case Opcode::copysign:
      return builder.CreateCopySign(left, right);
    case Opcode::neg:
      return builder.CreateFNeg(left);
    case Opcode::abs:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, left);
    case Opcode::sqrt:
      return builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, left);
    case Opcode::rsqrt:
      return builder.CreateFDiv(real_like(left, 1),
                                builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, left));
    case Opcode::relu:
      return builder.CreateSelect(builder.CreateFCmpOGT(real_like(left, 0), left),
                                  real_like(left, 0), left);
    case Opcode::maximum:
    case Opcode::minimum: {
      // A failed comparison keeps `left`, and so its NaN.
      Value* beaten = operation.opcode == Opcode::maximum ? builder.CreateFCmpOGT(right, left)
                                                          : builder.CreateFCmpOLT(right, left);
      return builder.CreateSelect(builder.CreateFCmpUNO(right, right), right,
                                  builder.CreateSelect(beaten, right, left));
    }
    default:
      return emit_math(builder, {operation.opcode, operation.variant}, left, right);
  }
}

Value* emit_integer(IRBuilder<>& builder, Opcode opcode, DType dtype, Value* left, Value* right) {
  const auto greater = [&](Value* first, Value* second) {
    return builder.CreateSelect(compare(builder, Opcode::gt, dtype, first, second), first, second);
  };
  switch (opcode) {
    case Opcode::add:
      return dtype == DType::boolean ? builder.CreateOr(left, right)
                                     : builder.CreateAdd(left, right);
    case Opcode::sub:
      return builder.CreateSub(left, right);
    case Opcode::mul:
      return dtype == DType::boolean ? builder.CreateAnd(left, right)
                                     : builder.CreateMul(left, right);
    case Opcode::floordiv:
    case Opcode::rem:
    case Opcode::fmod:
      return divide_integers(builder, opcode, dtype, left, right);
    case Opcode::pow:
      return integer_power(builder, dtype, left, right);
    case Opcode::neg:
      return builder.CreateNeg(left);
    case Opcode::abs:
      return is_signed(dtype) ? greater(left, builder.CreateNeg(left)) : left;
    case Opcode::relu:
      return greater(left, llvm::Constant::getNullValue(left->getType()));
    case Opcode::maximum:
      return greater(left, right);
    case Opcode::minimum:
      return builder.CreateSelect(compare(builder, Opcode::lt, dtype, left, right), left, right);
    case Opcode::and_:
      return builder.CreateAnd(left, right);
    case Opcode::or_:
      return builder.CreateOr(left, right);
    case Opcode::xor_:
      return builder.CreateXor(left, right);
    case Opcode::shift_left:
    case Opcode::shift_right:
      return shift(builder, opcode, dtype, left, right);
    case Opcode::random_bits:
      return random_bits(builder, left, right);
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round:
    case Opcode::trunc:
      return left;
    case Opcode::not_:
      return builder.CreateNot(left);
    default:
      throw std::logic_error("no integer form of " + std::string(ir::info(opcode).name));
  }
}

}  // namespace

llvm::Type* register_type(llvm::LLVMContext& context, DType dtype) {
  return dtype == DType::boolean ? llvm::Type::getInt1Ty(context) : memory_type(context, dtype);
}

llvm::Type* memory_type(llvm::LLVMContext& context, DType dtype) {
  if (dtype == DType::f32) {
    return llvm::Type::getFloatTy(context);
  }
  if (dtype == DType::f64) {
    return llvm::Type::getDoubleTy(context);
  }
  return llvm::Type::getIntNTy(context, static_cast<unsigned>(8 * size_of(dtype)));
}

Value* from_memory(IRBuilder<>& builder, DType dtype, Value* value) {
  return dtype == DType::boolean ? builder.CreateIsNotNull(value) : value;
}

Value* to_memory(IRBuilder<>& builder, DType dtype, Value* value) {
  return dtype == DType::boolean
             ? builder.CreateZExt(value, shaped_like(value, builder.getInt8Ty()))
             : value;
}

Value* emit_constant(IRBuilder<>& builder, DType dtype, Number value) {
  std::uint64_t bits = 0;
  write_element(dtype, &bits, value);
  llvm::Type* type = register_type(builder.getContext(), dtype);
  return builder.CreateBitCast(builder.getIntN(type->getScalarSizeInBits(), bits), type);
}

Value* emit_cast(IRBuilder<>& builder, Value* value, DType from, DType to, bool converts_f16) {
  if (from == to) {
    return value;
  }
  if (is_half(from)) {
    Value* wide = widen_half(builder, value, from, converts_f16);
    return emit_cast(builder, wide, DType::f32, to, converts_f16);
  }
  if (is_half(to)) {
    // An integer that f32 cannot hold is beyond f16 anyway.
    const bool is_wider =
        from == DType::f64 || (to == DType::bf16 && size_of(from) >= 4 && !is_float(from));
    Value* single =
        is_wider ? round_to_odd(builder, value, from) : emit_cast(builder, value, from, DType::f32);
    return narrow_to_half(builder, single, to, converts_f16);
  }
  if (to == DType::boolean) {
    return compare(builder, Opcode::ne, from, value,
                   llvm::Constant::getNullValue(value->getType()));
  }
  llvm::Type* type = shaped_like(value, register_type(builder.getContext(), to));
  if (is_float(from)) {
    return is_float(to) ? builder.CreateFPCast(value, type)
                        : builder.CreateTrunc(truncate_to_i64(builder, value), type);
  }
  if (is_float(to)) {
    return is_signed(from) ? builder.CreateSIToFP(value, type) : builder.CreateUIToFP(value, type);
  }
  return builder.CreateIntCast(value, type, is_signed(from));
}

Value* emit_element(IRBuilder<>& builder, const ElementOperation& operation,
                    std::span<Value* const> operands) {
  const Opcode opcode = operation.opcode;
  if (opcode == Opcode::copy) {
    return operands[0];
  }
  if (opcode == Opcode::where) {
    return builder.CreateSelect(operands[0], operands[1], operands[2]);
  }
  if (ir::info(opcode).promotion == ir::Promotion::comparison) {
    return compare(builder, opcode, operation.dtype, operands[0], operands[1]);
  }
  return is_float(operation.dtype)
             ? emit_real(builder, operation, operands.front(), operands.back())
             : emit_integer(builder, opcode, operation.dtype, operands.front(), operands.back());
}

}  // namespace hostjit::jit
