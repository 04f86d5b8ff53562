// Makes one matmul of those that multiply one tensor by constants, as for queries, keys and values.
#include <algorithm>
#include <map>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class Joiner : public Rewriter {
 public:
  explicit Joiner(const Function& source) : Rewriter(source), aliases_(source) {
    for (const Operation& operation : source.operations()) {
      if (can_join(operation)) {
        groups_[key_of(operation)].push_back(&operation);
      }
    }
    std::erase_if(groups_, [](const auto& entry) { return entry.second.size() < 2; });
  }

  bool has_work() const { return !groups_.empty(); }

 private:
  using Key = std::tuple<std::uint32_t, const Block*, Opcode, std::size_t, DType>;

  static Key key_of(const Operation& matmul) {
    return {matmul.operands[0]->id, matmul.parent, matmul.opcode, matmul.operands.size(),
            matmul.operands[1]->type.dtype};
  }

  // Its result becomes a slice, which a `view` that merges dimensions might not suit.
  static bool needs_strides(const Operation* user) {
    const auto long_sizes = [](std::vector<Size> shape) {
      std::erase(shape, 1);
      return shape;
    };
    return user->opcode == Opcode::viewable ||
           (user->opcode == Opcode::view &&
            long_sizes(user->operands[0]->type.shape) != long_sizes(user->result()->type.shape));
  }

  // A matrix that something else reads too would be held twice.
  bool can_join(const Operation& operation) const {
    return (operation.opcode == Opcode::matmul || operation.opcode == Opcode::linear) &&
           operation.outs.empty() && operation.attributes.empty() && !operation.is_grouped() &&
           operation.operands[1]->type.rank() == 2 &&
           std::ranges::all_of(std::span(operation.operands).subspan(1),
                               [](const Value* each) { return each->is(Opcode::constant); }) &&
           aliases_.users(*operation.operands[1]).size() == 1 &&
           !aliases_.is_changed(*operation.operands[0]) &&
           !aliases_.has_identity(*operation.result()) &&
           aliases_.successors(*operation.result()).empty() &&
           std::ranges::none_of(aliases_.users(*operation.result()), needs_strides);
  }

  void rewrite(const Operation& operation) override {
    const auto found = can_join(operation) ? groups_.find(key_of(operation)) : groups_.end();
    if (found == groups_.end() || !are_alike(found->second)) {
      copy(operation);
    } else if (found->second.front() == &operation) {
      join(found->second);
    }
  }

  static bool are_alike(std::span<const Operation* const> members) {
    const auto terms = [](const Operation* each) {
      return each->operands[1]->type.shape[1 - analysis::column_dim(*each)];
    };
    return std::ranges::all_of(
        members, [&](const Operation* each) { return terms(each) == terms(members.front()); });
  }

  void join(std::span<const Operation* const> members) {
    const Operation& first = *members.front();
    Values operands{mapped(first.operands[0])};
    for (std::size_t position = 1; position < first.operands.size(); ++position) {
      OperationSpec joined{
          Opcode::concat, {}, {{"dim", Size(position == 1 ? analysis::column_dim(first) : 0)}}};
      for (const Operation* each : members) {
        joined.operands.push_back(value(
            {.opcode = Opcode::constant, .weight = each->operands[position]->producer->weight}));
      }
      operands.push_back(value(std::move(joined)));
    }
    const Value* sums = value({first.opcode, operands});
    Size start = 0;
    for (const Operation* each : members) {
      const Size stop = start + each->result()->type.shape.back();
      map(each->result(),
          add({Opcode::slice, {sums}, {{"dim", Size(-1)}, {"start", start}, {"stop", stop}}},
              each->result()->name)
              .result());
      start = stop;
    }
  }

  analysis::Aliases aliases_;
  std::map<Key, std::vector<const Operation*>> groups_;
};

}  // namespace

FunctionPtr join_matmuls(const Function& function, const Target& target) {
  if (!target.gpu) {
    return nullptr;
  }
  Joiner joiner(function);
  return joiner.has_work() ? simplify(*joiner.run(), target) : nullptr;
}

}  // namespace hostjit::passes
