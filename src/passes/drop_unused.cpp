// Drops the operations that neither have an effect nor feed one that has.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/declaration.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class Pruner : public Rewriter {
 public:
  explicit Pruner(const Function& source)
      : Rewriter(source),
        aliases_(source),
        freed_(source.value_count()),
        used_(source.value_count()),
        kept_(source.operations().size()) {
    for (const Operation& operation : source.operations()) {
      if (operation.opcode == Opcode::dealloc) {
        freed_[operation.operands.front()->id] = true;
      }
    }
    mark(source.body());
  }

 private:
  // Where the text frees a buffer on one path, passing it on may be how another path ends it.
  bool passes_on_freed_buffer(const Operation& operation) const {
    return (operation.is_loop() || operation.opcode == Opcode::yield) &&
           std::ranges::any_of(operation.operands, [&](const Value* operand) {
             return freed_[aliases_.root(*operand).id];
           });
  }

  bool has_effect(const Operation& operation) const {
    return (operation.category() == Category::effect && !is_pure_call(operation)) ||
           !operation.outs.empty() || operation.opcode == Opcode::while_ ||
           is_collective(operation) || passes_on_freed_buffer(operation) ||
           std::ranges::any_of(operation.blocks, [&](const Block* block) {
             return std::ranges::any_of(block->operations,
                                        [&](const Operation* inner) { return has_effect(*inner); });
           });
  }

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

  analysis::Aliases aliases_;
  std::vector<bool> freed_;
  std::vector<bool> used_;
  std::vector<bool> kept_;
};

}  // namespace

FunctionPtr drop_unused(const Function& function) { return Pruner(function).run(); }

}  // namespace hostjit::passes
