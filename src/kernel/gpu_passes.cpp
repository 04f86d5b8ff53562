#include "kernel/gpu_passes.hpp"

#include <algorithm>
#include <bit>

namespace hostjit::kernel {
namespace {

using Kind = Node::Kind;

constexpr int max_elements = 32;
// In instructions, roughly.
constexpr int unrolled_budget = 1600;
constexpr int expensive_cost = 25;
constexpr int long_cost = 100;

int cost(const Node& node) {
  if (node.kind != Kind::element) {
    return 1;
  }
  switch (node.opcode) {
    case ir::Opcode::floordiv:
    case ir::Opcode::rem:
    case ir::Opcode::fmod:
    case ir::Opcode::pow:
    case ir::Opcode::sin:
    case ir::Opcode::cos:
    case ir::Opcode::atan2:
      return long_cost;
    default:
      if (!ir::info(node.opcode).traits.is_expensive) {
        return 1;
      }
      return node.dtype == DType::f64 ? long_cost : expensive_cost;
  }
}

}  // namespace

bool walks_row(const Kernel& kernel, const Node& node) {
  return (node.kind == Kind::reduce || node.kind == Kind::scan) && kernel.reduced_axes() != 0;
}

GpuPasses::GpuPasses(const Kernel& kernel) {
  std::vector<std::size_t> rounds_before(kernel.nodes.size());
  for (NodeId id = 0; id < kernel.nodes.size(); ++id) {
    const Node& node = kernel.nodes[id];
    for (const NodeId operand : node.operands) {
      rounds_before[id] = std::max(rounds_before[id], rounds_before[operand]);
    }
    if (walks_row(kernel, node)) {
      rounds.resize(std::max(rounds.size(), ++rounds_before[id]));
      rounds[rounds_before[id] - 1].push_back(id);
      scan = node.kind == Kind::scan ? std::optional(id) : scan;
    }
  }
  for (std::size_t store = 0; store < kernel.stores.size(); ++store) {
    const bool covers_row = (kernel.stores[store].access.axes & kernel.reduced_axes()) != 0;
    (covers_row ? element_stores : item_stores).push_back(store);
  }
}

std::vector<NodeId> inputs_of_reductions(const Kernel& kernel, std::span<const NodeId> reductions) {
  std::vector<NodeId> inputs;
  for (const NodeId id : reductions) {
    std::ranges::copy(kernel.nodes[id].operands, std::back_inserter(inputs));
  }
  return inputs;
}

std::vector<NodeId> inputs_of_stores(const Kernel& kernel, std::span<const std::size_t> stores) {
  std::vector<NodeId> inputs;
  for (const std::size_t store : stores) {
    inputs.push_back(kernel.stores[store].value);
    std::ranges::copy(kernel.stores[store].indices, std::back_inserter(inputs));
  }
  return inputs;
}

std::vector<NodeId> needed_by(const Kernel& kernel, std::span<const NodeId> roots) {
  std::vector<bool> needed(kernel.nodes.size());
  for (const NodeId root : roots) {
    needed[root] = true;
  }
  std::vector<NodeId> result;
  for (NodeId id = needed.size(); id-- > 0;) {
    if (needed[id] &&
        (kernel.nodes[id].kind == Kind::scan || !walks_row(kernel, kernel.nodes[id]))) {
      result.push_back(id);
      for (const NodeId operand : kernel.nodes[id].operands) {
        needed[operand] = true;
      }
    }
  }
  std::ranges::reverse(result);
  return result;
}

bool may_be_overwritten(const Kernel& kernel, const Node& load) {
  return load.kind == Kind::load && load.lookups.empty() &&
         std::ranges::any_of(kernel.stores, [&](const Store& store) {
           return store.access.axes == load.access.axes;
         });
}

// A walk holds what it loads, and what earlier walks computed for it or for later ones.
int elements_in_hand(const Kernel& kernel, int registers) {
  const GpuPasses passes(kernel);
  std::vector<std::vector<NodeId>> roots;
  roots.reserve(passes.rounds.size() + 1);
  for (const std::vector<NodeId>& round : passes.rounds) {
    roots.push_back(inputs_of_reductions(kernel, round));
  }
  const bool reduces = kernel.reduced_axes() != 0;
  roots.push_back(inputs_of_stores(kernel, reduces ? passes.element_stores : passes.item_stores));

  const std::size_t never = roots.size();
  std::vector<std::size_t> first(kernel.nodes.size(), never);
  std::vector<std::size_t> last(kernel.nodes.size());
  for (std::size_t walk = 0; walk < roots.size(); ++walk) {
    for (const NodeId id : needed_by(kernel, roots[walk])) {
      if (first[id] == never) {
        first[id] = walk;
        for (const NodeId operand : kernel.nodes[id].operands) {
          last[operand] = walk;
        }
      }
    }
    for (const NodeId root : roots[walk]) {
      last[root] = walk;
    }
  }

  std::vector<int> held(roots.size(), 0);
  int instructions = 1;
  for (NodeId id = 0; id < kernel.nodes.size(); ++id) {
    const Node& node = kernel.nodes[id];
    if (first[id] != never && (node.axes & (reduces ? kernel.reduced_axes() : ~AxisSet{0})) != 0) {
      instructions += cost(node);
      for (std::size_t walk = first[id] + (node.kind == Kind::load ? 0 : 1); walk <= last[id];
           ++walk) {
        held[walk] += size_of(node.dtype) > 4 ? 2 : 1;
      }
    }
  }
  const int most =
      std::min(registers / std::max(1, std::ranges::max(held)), unrolled_budget / instructions);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp(most, 1, max_elements))));
}

}  // namespace hostjit::kernel
