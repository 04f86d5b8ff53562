#include "jit/scalar_code.hpp"

#include "jit/common/elements.hpp"

namespace hostjit::jit {

using ir::Opcode;
using llvm::Value;

ScalarResult emit_scalar_operation(llvm::IRBuilder<>& builder, const ir::Operation& operation,
                                   std::span<Value* const> operands) {
  const Opcode opcode = operation.opcode;
  if (opcode == Opcode::cast) {
    return {emit_cast(builder, operands[0], operation.operands[0]->type.dtype,
                      operation.made_type().dtype),
            nullptr};
  }
  const DType dtype = operation.operand_dtype;
  llvm::SmallVector<Value*, 3> converted;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const bool is_condition = opcode == Opcode::where && index == 0;
    converted.push_back(emit_cast(builder, operands[index], operation.operands[index]->type.dtype,
                                  is_condition ? DType::boolean : dtype));
  }
  const bool approximate = operation.get<std::string>("approximate") == "tanh";
  Value* value = emit_element(builder, {opcode, dtype, approximate}, converted);
  if (is_float(dtype) ||
      (opcode != Opcode::floordiv && opcode != Opcode::rem && opcode != Opcode::fmod)) {
    return {value, nullptr};
  }
  Value* failed = builder.CreateIsNull(converted[1]);
  return {value, failed == builder.getFalse() ? nullptr : failed};
}

Value* emit_scalar_load(llvm::IRBuilder<>& builder, DType element, Value* address) {
  Value* stored = builder.CreateAlignedLoad(memory_type(builder.getContext(), element), address,
                                            llvm::Align(1));
  const DType number = is_float(element) ? DType::f64 : DType::i64;
  return emit_cast(builder, from_memory(builder, element, stored), element,
                   element == DType::boolean ? element : number);
}

void emit_scalar_store(llvm::IRBuilder<>& builder, DType element, Value* address, DType scalar,
                       Value* value) {
  builder.CreateAlignedStore(
      to_memory(builder, element, emit_cast(builder, value, scalar, element)), address,
      llvm::Align(1));
}

}  // namespace hostjit::jit
