// Lets matmuls read their constant matrices in panels. A table that is also multiplied by, as a
// language model's is, is looked up in those too, so that it is held once.
#include <array>
#include <map>

#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class WeightPacker : public Rewriter {
 public:
  explicit WeightPacker(const Function& source) : Rewriter(source), packs_(source.value_count()) {
    for (const Operation& operation : source.operations()) {
      if (const std::optional<int> dim = packed_dim(operation)) {
        dims_[operation.operands[1]->producer->weight.get()][*dim] = true;
      }
    }
  }

 private:
  static std::optional<int> packed_dim(const Operation& operation) {
    if (operation.category() != Category::matrix || !analysis::is_kernel_operation(operation)) {
      return std::nullopt;
    }
    const int dim = analysis::column_dim(operation);
    return analysis::is_worth_packing(*operation.operands[1], dim) ? std::optional(dim)
                                                                   : std::nullopt;
  }

  static bool looks_rows_up(const Operation& operation) {
    return operation.opcode == Opcode::index_select
               ? operation.dims == std::vector{0}
               : operation.opcode == Opcode::index && operation.operands.size() == 2;
  }

  void rewrite(const Operation& operation) override {
    OperationSpec spec = spec_of(operation);
    if (const std::optional<int> dim = packed_dim(operation)) {
      spec.operands[1] = packs_[operation.operands[1]->id][*dim];
    } else if (looks_rows_up(operation) && packs_[operation.operands[0]->id][0] != nullptr) {
      spec.operands[0] = packs_[operation.operands[0]->id][0];
    }
    const Operation& made = copy(operation, std::move(spec));
    for (int dim = 0; operation.opcode == Opcode::constant && dim < 2; ++dim) {
      if (dims_[operation.weight.get()][dim] || operation.weight->is_packed(dim)) {
        packs_[operation.result()->id][dim] =
            add({Opcode::pack, made.results, {{"dim", Size(dim)}}}).result();
      }
    }
  }

  std::map<const Weight*, std::array<bool, 2>> dims_;
  std::vector<std::array<const Value*, 2>> packs_;  // of each constant
};

}  // namespace

FunctionPtr pack_weights(const Function& function, const Target& target) {
  return target.gpu ? nullptr : drop_unused(*WeightPacker(function).run());
}

}  // namespace hostjit::passes
