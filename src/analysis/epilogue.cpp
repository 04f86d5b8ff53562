#include "analysis/epilogue.hpp"

#include <algorithm>

namespace hostjit::analysis {
namespace {

using ir::Opcode;

// The other operand of an `add` of `rows`, if it is a dense row that exists before the matmul
// runs.
const ir::Value* bias_in(const ir::Operation& add, const ir::Value& rows,
                         const ir::Operation& matmul) {
  if (add.opcode != Opcode::add || std::ranges::count(add.operands, &rows) != 1) {
    return nullptr;
  }
  const ir::Value* bias = add.operands[add.operands[0] == &rows ? 1 : 0];
  const bool is_row = bias->type == ir::Type::dense(rows.type.dtype, {rows.type.shape.back()});
  const bool exists =
      bias->producer == nullptr || bias->is(Opcode::constant) || bias->producer->id < matmul.id;
  return is_row && exists ? bias : nullptr;
}

}  // namespace

Epilogue epilogue_of(const ir::Function& function, const ir::Operation& matmul) {
  if (matmul.opcode != Opcode::matmul || matmul.outs.empty()) {
    return {};
  }
  const ir::Operation* next = &function.operations()[matmul.end_id];
  while (next->opcode == Opcode::dealloc || next->opcode == Opcode::constant) {
    next = &function.operations()[next->end_id];
  }
  if (next->outs != matmul.outs || matmul.operands[1]->type.rank() < 2) {
    return {};
  }
  Epilogue epilogue{next};
  const ir::Value* latest = matmul.outs.front();
  for (const ir::Operation* member : next->members()) {
    if (member->opcode == Opcode::yield) {
      return member->operands.front() == latest ? epilogue : Epilogue();
    }
    const bool is_first = epilogue.bias == nullptr && !epilogue.tanh_gelu;
    if (const ir::Value* bias = is_first ? bias_in(*member, *latest, matmul) : nullptr) {
      epilogue.bias = bias;
    } else if (member->opcode == Opcode::gelu && member->operands.front() == latest &&
               member->get<std::string>("approximate") == "tanh" && !epilogue.tanh_gelu &&
               latest->type.dtype != DType::f64) {
      epilogue.tanh_gelu = true;
    } else {
      return {};
    }
    latest = member->results.empty() ? nullptr : member->result();
  }
  return epilogue;
}

}  // namespace hostjit::analysis
