#include "kernel/kernel.hpp"

#include <algorithm>

namespace hostjit::kernel {

AxisSet Kernel::scattered_axes() const {
  AxisSet axes = 0;
  for (const NodeId index : stores.front().indices) {
    axes |= nodes[index].axes;
  }
  return axes;
}

bool Kernel::may_fail(const Node& node) const {
  if (node.kind != Node::Kind::element) {
    return !node.lookups.empty();
  }
  if (is_float(node.dtype) || (node.opcode != ir::Opcode::floordiv &&
                               node.opcode != ir::Opcode::rem && node.opcode != ir::Opcode::fmod)) {
    return false;
  }
  const Node& divisor = nodes[node.operands[1]];
  return divisor.kind != Node::Kind::constant ||
         std::visit([](auto number) { return number == 0; }, divisor.constant);
}

bool Kernel::may_fail() const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return may_fail(node); }) ||
         !stores.front().lookups.empty();
}

}  // namespace hostjit::kernel
