// Groups: regions that only compute tensors, and run as one kernel. Nothing inside one has a
// buffer.
#pragma once

#include "ir/function.hpp"

namespace hostjit::ir {

constexpr bool is_group(Opcode opcode) {
  return opcode == Opcode::fused || opcode == Opcode::lane0;
}

// Whether it is a result of a group.
inline bool comes_from_group(const Value& value) {
  return value.producer != nullptr && is_group(value.producer->opcode);
}

// What a `lane0` asks of its operations beyond what every group does.
void check_lane0(const Function& function, const Operation& region);

}  // namespace hostjit::ir
