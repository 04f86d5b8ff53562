// Moves work that is the same in every iteration out of loops, where doing it is harmless even if
// the loop has no trips: it cannot fail, and needs no more memory than its operands have.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

constexpr std::int64_t always_affordable_elements = 1 << 16;

bool divides_by_unknown(Size size) {
  if (size.is_constant() || size.kind() == Size::Kind::symbol) {
    return false;
  }
  return (size.kind() == Size::Kind::floor_div && !size.operands().back().is_constant()) ||
         std::ranges::any_of(size.operands(), divides_by_unknown);
}

// Arithmetic on sizes is checked: a divisor may not be positive, and an `i64` value may be huge.
bool may_fail(Size size, const Function& function) {
  const auto is_scalar = [&](SymbolId id) {
    return function.symbol(id).kind == Symbol::Kind::scalar;
  };
  return divides_by_unknown(size) ||
         (size.kind() != Size::Kind::symbol && std::ranges::any_of(size.symbols(), is_scalar));
}

bool is_harmless(const Operation& operation, const Function& function) {
  if (!operation.info().traits.is_pure || operation.results.empty() ||
      !operation.requirements.empty() || may_fail_on_data(operation) || !operation.proved_view) {
    return false;
  }
  bool sizes_may_fail = false;
  for_each_written_size(
      operation, [&](Size size) { sizes_may_fail = sizes_may_fail || may_fail(size, function); });
  if (sizes_may_fail) {
    return false;
  }
  Size affordable = always_affordable_elements;
  for (const Value* operand : operation.operands) {
    // A view may have far more elements than memory.
    if (operand->is_tensor() && std::ranges::count(operand->type.strides, Size(0)) == 0) {
      affordable = affordable + operand->type.element_count();
    }
  }
  return !operation.info().computes() ||
         provably_at_most(operation.result()->type.element_count(), affordable);
}

class Hoister : public Rewriter {
 public:
  explicit Hoister(const Function& source)
      : Rewriter(source), aliases_(source), hoisted_(source.operations().size()) {}

 private:
  void rewrite(const Operation& operation) override {
    if (operation.is_loop()) {
      hoist_from(operation, operation);
    }
    if (!hoisted_[operation.id]) {
      copy(operation);
    }
  }

  void hoist_from(const Operation& inner, const Operation& loop) {
    for (const Block* block : inner.blocks) {
      for (const Operation* operation : block->operations) {
        if (operation->is_loop()) {
          hoist_from(*operation, loop);
        } else if (!hoisted_[operation->id] && is_invariant(*operation, loop) &&
                   is_harmless(*operation, source())) {
          copy(*operation);
          hoisted_[operation->id] = true;
        }
      }
    }
  }

  bool is_invariant(const Operation& operation, const Operation& loop) const {
    const auto is_outside = [&](const Value& value) {
      return value.immediate || value.block->depth <= loop.parent->depth ||
             (value.producer != nullptr && hoisted_[value.producer->id]);
    };
    const bool reads = operation.category() != Category::view;
    const Operation& after = source().operations()[loop.end_id];
    bool invariant = std::ranges::all_of(operation.operands, [&](const Value* operand) {
      return is_outside(*operand) &&
             !(reads && operand->is_tensor() && aliases_.is_changed_between(*operand, loop, after));
    });
    for_each_written_size(operation, [&](Size size) {
      invariant = invariant && std::ranges::all_of(size.symbols(), [&](SymbolId id) {
                    return is_outside(*source().symbol(id).value);
                  });
    });
    const bool new_tensor =
        operation.info().computes() && operation.made_type().is_tensor && operation.outs.empty();
    return invariant && !(new_tensor && aliases_.has_identity(*operation.result()));
  }

  analysis::Aliases aliases_;
  std::vector<bool> hoisted_;
};

}  // namespace

FunctionPtr hoist_invariants(const Function& function) { return Hoister(function).run(); }

}  // namespace hostjit::passes
