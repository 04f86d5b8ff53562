#include "jit/common/states.hpp"

#include <limits>

#include "jit/common/elements.hpp"

namespace hostjit::jit {

using ir::Opcode;
using kernel::Reduction;
using llvm::Value;

namespace {

Number extreme(DType dtype, bool greatest) {
  if (is_float(dtype)) {
    return (greatest ? 1 : -1) * std::numeric_limits<double>::infinity();
  }
  if (dtype == DType::u8 || dtype == DType::boolean) {
    return std::int64_t{greatest ? -1 : 0};
  }
  const std::int64_t most = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(dtype));
  return greatest ? most : -most - 1;
}

}  // namespace

Carried neutral_state(llvm::IRBuilder<>& builder, Reduction reduction, DType dtype) {
  const Number first = reduction == Reduction::sum    ? Number(0.0)
                       : reduction == Reduction::prod ? Number(1.0)
                                                      : extreme(dtype, reduction == Reduction::min);
  Carried state{emit_constant(builder, dtype, first)};
  if (reduction == Reduction::argmax) {
    state.push_back(emit_constant(builder, DType::i64, extreme(DType::i64, true)));
  }
  return state;
}

Carried combine_states(llvm::IRBuilder<>& builder, Reduction reduction, DType dtype,
                       const Carried& state, const Carried& next) {
  const auto apply = [&](Opcode opcode, Value* left, Value* right) {
    return emit_element(builder, {opcode, dtype}, std::array{left, right});
  };
  switch (reduction) {
    case Reduction::sum:
      return {apply(Opcode::add, state[0], next[0])};
    case Reduction::prod:
      return {apply(Opcode::mul, state[0], next[0])};
    case Reduction::max:
      return {apply(Opcode::maximum, state[0], next[0])};
    case Reduction::min:
      return {apply(Opcode::minimum, state[0], next[0])};
    case Reduction::max_of_numbers:
      return {builder.CreateSelect(apply(Opcode::gt, next[0], state[0]), next[0], state[0])};
    case Reduction::argmax:
      break;
  }
  // Ties go to the lesser position, so the order in which elements come does not matter.
  Value* is_earlier = builder.CreateICmpSLT(next[1], state[1]);
  Value* is_greater = apply(Opcode::gt, next[0], state[0]);
  Value* is_no_less = apply(Opcode::ge, next[0], state[0]);
  if (is_float(dtype)) {
    Value* is_nan = builder.CreateFCmpUNO(next[0], next[0]);
    Value* had_number = builder.CreateFCmpORD(state[0], state[0]);
    is_greater = builder.CreateOr(is_greater, builder.CreateAnd(is_nan, had_number));
    is_no_less = builder.CreateOr(is_no_less, is_nan);
  }
  Value* wins = builder.CreateOr(is_greater, builder.CreateAnd(is_no_less, is_earlier));
  Value* value = builder.CreateSelect(wins, next[0], state[0]);
  return {value, builder.CreateSelect(wins, next[1], state[1])};
}

}  // namespace hostjit::jit
