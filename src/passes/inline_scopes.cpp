// Dissolves each `alloca_scope` whose allocas, if it has any, would live no longer without it.
#include <algorithm>

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class ScopeInliner : public Rewriter {
 public:
  explicit ScopeInliner(const Function& source) : Rewriter(source) {}

 private:
  // A scope that ends a scope, an iteration or the function, ends when that does.
  static bool ends_its_scope(const Operation& scope) {
    const Block& block = *scope.parent;
    return &block.stack_scope() == &block &&
           block.operations[block.operations.size() - 2] == &scope;
  }

  // The allocas of an inlined scope become those of the one around it.
  static bool has_allocas(const Block& block) {
    return std::ranges::any_of(block.operations, [](const Operation* operation) {
      const bool merges = operation->opcode == Opcode::if_ ||
                          (operation->opcode == Opcode::alloca_scope && ends_its_scope(*operation));
      return operation->opcode == Opcode::alloca ||
             (merges && std::ranges::any_of(operation->blocks, [](const Block* inner) {
                return has_allocas(*inner);
              }));
    });
  }

  void rewrite(const Operation& operation) override {
    if (operation.opcode != Opcode::alloca_scope ||
        (has_allocas(*operation.blocks.front()) && !ends_its_scope(operation)) ||
        hides_values(operation)) {
      copy(operation);
      return;
    }
    const Values results = rewrite_block(*operation.blocks.front());
    for (std::size_t position = 0; position < results.size(); ++position) {
      map(operation.results[position], results[position]);
    }
  }

  // A result that sizes depend on must stay a symbol, and a tensor must stay a reference of its
  // own.
  bool hides_values(const Operation& scope) const {
    return std::ranges::any_of(scope.results, [&](const Value* result) {
      const bool literal = scope.blocks.front()
                               ->terminator()
                               .operands[static_cast<std::size_t>(result->index)]
                               ->immediate.has_value();
      return result->is_tensor() || literal || !source().symbols_of(*result).empty();
    });
  }
};

}  // namespace

FunctionPtr inline_scopes(const Function& function) { return ScopeInliner(function).run(); }

}  // namespace hostjit::passes
