// Ends each reference right after the lowest common post-dominator of its definition and every use
// of it or of a view of it. Where that last use passes it to a loop or out of a block, it is handed
// over instead; every other tensor that is passed there gets a `retain`.
#include <algorithm>
#include <set>

#include "analysis/aliases.hpp"
#include "analysis/post_dominators.hpp"
#include "ir/groups.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;
using Users = std::span<const Operation* const>;

class DeallocInserter : public Rewriter {
 public:
  explicit DeallocInserter(const Function& source)
      : Rewriter(source),
        aliases_(source),
        tree_(source),
        frees_before_(source.operations().size()) {
    // In the order of definition, which is thus the order of the frees at one point.
    for (const Value& value : source.values()) {
      if (is_owned(value)) {
        place(value, value.producer != nullptr ? *value.producer : *value.block->operations.front(),
              aliases_.users(value));
      }
    }
  }

 private:
  bool is_owned(const Value& value) const {
    if (!value.is_tensor() || &aliases_.root(value) != &value || !aliases_.is_counted(value) ||
        value.is_condition_argument()) {
      return false;
    }
    return value.block->parent == nullptr || !is_group(value.block->parent->opcode);
  }

  // `start` defines the reference, or opens a block that the reference comes into.
  void place(const Value& reference, const Operation& start, Users users) {
    if (users.empty()) {
      free_before(&start == reference.producer ? *tree_.parent(start) : start, reference);
      return;
    }
    const Operation& last = tree_.lowest_common_ancestor(start, users);
    if (last.opcode == Opcode::if_ || last.opcode == Opcode::alloca_scope) {
      for (const Block* block : last.blocks) {
        const Operation& first = *block->operations.front();
        place(reference, first,
              {std::ranges::lower_bound(users, first.id, {}, &Operation::id),
               std::ranges::upper_bound(users, block->terminator().id, {}, &Operation::id)});
      }
    } else if (users.back() == &last &&
               (last.is_loop() || last.category() == Category::terminator)) {
      const auto operand = std::ranges::find(
          last.operands, &reference, [&](const Value* each) { return &aliases_.root(*each); });
      handed_over_.emplace(last.id, operand - last.operands.begin());
    } else if (last.opcode != Opcode::dealloc) {
      // The program as written has been verified, so if it frees this on other paths only, a pass
      // has replaced its hand-over on this one.
      free_before(*tree_.parent(last), reference);
    }
  }

  void free_before(const Operation& next, const Value& reference) {
    frees_before_[next.id].push_back(&reference);
  }

  void rewrite(const Operation& operation) override {
    add_frees(operation);
    OperationSpec spec = spec_of(operation);
    if (operation.is_loop()) {
      add_retains(operation, operation.results, spec.operands);
    }
    copy(operation, std::move(spec));
  }

  Values leave(const Block& block) override {
    const Operation& terminator = block.terminator();
    add_frees(terminator);
    Values operands = mapped(terminator.operands);
    if (terminator.opcode == Opcode::yield && !is_group(block.parent->opcode)) {
      add_retains(terminator, block.parent->results, operands);
    }
    return operands;
  }

  void add_frees(const Operation& next) {
    for (const Value* reference : frees_before_[next.id]) {
      add({Opcode::dealloc, {mapped(reference)}});
    }
  }

  // `receivers` go with the last of the operands.
  void add_retains(const Operation& operation, const Values& receivers, Values& operands) {
    const std::size_t first = operands.size() - receivers.size();
    for (std::size_t position = first; position < operands.size(); ++position) {
      if (aliases_.is_counted(*receivers[position - first]) &&
          !handed_over_.contains({operation.id, position})) {
        operands[position] = add({Opcode::retain, {operands[position]}}).result();
      }
    }
  }

  analysis::Aliases aliases_;
  analysis::PostDominatorTree tree_;
  std::vector<Values> frees_before_;
  std::set<std::pair<std::uint32_t, std::size_t>> handed_over_;  // operations, and their operands
};

}  // namespace

FunctionPtr insert_deallocs(const Function& function) { return DeallocInserter(function).run(); }

}  // namespace hostjit::passes
