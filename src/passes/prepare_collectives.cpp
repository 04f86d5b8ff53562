// Gives each collective an operand and a destination that are apart, and that lie as they travel.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

bool lies_in(const Type& type, std::span<const std::int64_t> order) {
  Type seen = type;
  for (std::size_t position = 0; position < order.size(); ++position) {
    seen.shape[position] = type.shape[static_cast<std::size_t>(order[position])];
    seen.strides[position] = type.strides[static_cast<std::size_t>(order[position])];
  }
  return seen.is_dense();
}

class CollectivePreparer : public Rewriter {
 public:
  explicit CollectivePreparer(const Function& source) : Rewriter(source), aliases_(source) {}

 private:
  void rewrite(const Operation& operation) override {
    if (!is_collective(operation) || !operation.made_type().is_tensor) {
      copy(operation);
      return;
    }
    const std::vector<std::int64_t> order = travelling_order(operation);
    const Value& operand = *operation.operands.front();
    OperationSpec spec = spec_of(operation);
    if (!lies_in(operand.type, order)) {
      const Value* packed = buffer_in(operand.type, order);
      add({.opcode = Opcode::copy, .operands = spec.operands, .outs = {packed}});
      spec.operands = {packed};
    }
    const bool has_own_size = deals_parts(operation) && !stated_size(operation);
    if (has_own_size ||
        (lies_in(operation.made_type(), order) &&
         (operation.outs.empty() || !aliases_.may_overlap(operand, *operation.outs.front())))) {
      copy(operation, std::move(spec));
      return;
    }
    const Value* received = buffer_in(operation.made_type(), order);
    OperationSpec unpack{.opcode = Opcode::copy,
                         .operands = {received},
                         .outs = spec.outs,
                         .location = operation.location};
    spec.outs = {received};
    add(std::move(spec));
    copy(operation, std::move(unpack));
  }

  const Value* buffer_in(const Type& type, std::span<const std::int64_t> order) {
    OperationSpec spec{.opcode = Opcode::alloc, .annotations = {mapped(Annotation::of(type))}};
    if (!std::ranges::is_sorted(order)) {
      spec.attributes = {{"order", std::vector<Size>(order.begin(), order.end())}};
    }
    return add(std::move(spec)).result();
  }

  analysis::Aliases aliases_;
};

}  // namespace

FunctionPtr prepare_collectives(const Function& function) {
  return CollectivePreparer(function).run();
}

}  // namespace hostjit::passes
