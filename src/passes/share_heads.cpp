// Models with grouped queries often repeat each head of their keys and values, which copies the
// whole cache for every token. This lets `attention` read the heads where they lie.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// Heads are the last dimension of the batch.
constexpr std::size_t heads_from_end = 3;

std::span<const Size> heads_and_repeats(const Value& spread) {
  return std::span(spread.type.shape).last(heads_from_end + 1).first(2);
}

std::vector<Size> with_heads(std::vector<Size> shape, std::span<const Size> heads) {
  shape.insert(shape.erase(shape.end() - heads_from_end), heads.begin(), heads.end());
  return shape;
}

class HeadSharer : public Rewriter {
 public:
  explicit HeadSharer(const Function& source) : Rewriter(source), aliases_(source) {}

  bool has_shared() const { return has_shared_; }

 private:
  void rewrite(const Operation& operation) override {
    const bool may_share = operation.opcode == Opcode::attention && operation.outs.empty();
    const Value* keys = may_share ? spread_of(operation, 1) : nullptr;
    const Value* values = keys != nullptr ? spread_of(operation, 2) : nullptr;
    if (values == nullptr ||
        !std::ranges::equal(heads_and_repeats(*keys), heads_and_repeats(*values))) {
      copy(operation);
      return;
    }
    OperationSpec spec = spec_of(operation);
    spec.annotations.clear();
    spec.operands[0] = in_groups(*operation.operands[0], *keys);
    spec.operands[1] = mapped(keys);
    spec.operands[2] = mapped(values);
    if (spec.operands.size() > 3) {
      spec.operands[3] = in_groups(*operation.operands[3], *keys);
    }
    const Value* grouped = add(std::move(spec)).result();
    map(operation.result(),
        viewed(grouped, operation.result()->type.shape, operation.result()->name));
    has_shared_ = true;
  }

  // The `expand` of which an operand is the heads and their repeats in one dimension, if it is one.
  const Value* spread_of(const Operation& attention, std::size_t position) const {
    const Value* merged = attention.operands[position];
    if ((!merged->is(Opcode::reshape) && !merged->is(Opcode::view)) ||
        merged->type.shape.size() < heads_from_end ||
        merged->type.rank() >= static_cast<int>(max_rank)) {
      return nullptr;
    }
    const Value* source = merged->producer->operands.front();
    const Value* spread = source->is(Opcode::copy) ? source->producer->operands.front() : source;
    if (!spread->is(Opcode::expand) || spread->block != attention.parent ||
        spread->type.rank() != merged->type.rank() + 1) {
      return nullptr;
    }
    const std::span<const Size> split = heads_and_repeats(*spread);
    const bool is_changed = std::ranges::any_of(Values{merged, spread}, [&](const Value* value) {
      return aliases_.is_changed_between(*value, *spread->producer, attention);
    });
    const bool merges_heads = *(merged->type.shape.end() - heads_from_end) == split[0] * split[1] &&
                              with_heads(merged->type.shape, split) == spread->type.shape;
    // A single head broadcasts against any number of the query's, and so is shared as it is.
    return merges_heads && !is_changed && split[0] * split[1] != 1 ? spread : nullptr;
  }

  const Value* in_groups(const Value& value, const Value& spread) {
    const std::vector<Size>& shape = value.type.shape;
    if (shape.size() < heads_from_end) {
      return mapped(&value);
    }
    const std::vector<Size> ones{1, 1};
    const bool broadcasts = *(shape.end() - heads_from_end) == 1;
    return viewed(mapped(&value),
                  with_heads(shape, broadcasts ? std::span(ones) : heads_and_repeats(spread)));
  }

  const Value* viewed(const Value* value, std::vector<Size> shape, std::string name = {}) {
    for (Size& size : shape) {
      size = mapped(size);
    }
    return add({.opcode = Opcode::view,
                .operands = {value},
                .attributes = {{"shape", std::move(shape)}}},
               std::move(name))
        .result();
  }

  analysis::Aliases aliases_;
  bool has_shared_ = false;
};

}  // namespace

FunctionPtr share_heads(const Function& function) {
  HeadSharer sharer(function);
  FunctionPtr result = sharer.run();
  return sharer.has_shared() ? drop_unused(*result) : std::move(result);
}

}  // namespace hostjit::passes
