// Drops the operations that neither have an effect nor feed one that has.
#include <algorithm>

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

bool has_effect(const Operation& operation) {
  return operation.category() == Category::effect || !operation.outs.empty() ||
         operation.opcode == Opcode::while_ ||
         std::ranges::any_of(operation.blocks, [](const Block* block) {
           return std::ranges::any_of(block->operations,
                                      [](const Operation* inner) { return has_effect(*inner); });
         });
}

class Pruner : public Rewriter {
 public:
  explicit Pruner(const Function& source)
      : Rewriter(source), used_(source.value_count()), kept_(source.operations().size()) {
    mark(source.body());
  }

 private:
  void mark(const Block& block) {
    for (auto each = block.operations.rbegin(); each != block.operations.rend(); ++each) {
      const Operation& operation = **each;
      if (&operation != &block.terminator() && !has_effect(operation) &&
          std::ranges::none_of(operation.results,
                               [&](const Value* result) { return used_[result->id]; })) {
        continue;
      }
      kept_[operation.id] = true;
      for (const Values* values : {&operation.operands, &operation.outs}) {
        std::ranges::for_each(*values, [&](const Value* value) { used_[value->id] = true; });
      }
      for_each_written_size(operation, [&](Size size) {
        std::ranges::for_each(size.symbols(),
                              [&](SymbolId id) { used_[source().symbol(id).value->id] = true; });
      });
      std::ranges::for_each(operation.blocks, [&](const Block* inner) { mark(*inner); });
    }
  }

  void rewrite(const Operation& operation) override {
    if (kept_[operation.id]) {
      copy(operation);
    }
  }

  std::vector<bool> used_;
  std::vector<bool> kept_;
};

}  // namespace

FunctionPtr drop_unused(const Function& function) { return Pruner(function).run(); }

}  // namespace hostjit::passes
