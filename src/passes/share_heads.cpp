// Models with grouped queries often repeat each head of their keys and values, and a 16-bit cache
// is widened. Either copies the whole cache for every token. This lets attention read it where it
// lies.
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

std::vector<Size> transposition(int rank) {
  std::vector<Size> dims(rank);
  for (int dim = 0; dim < rank; ++dim) {
    dims[dim] = dim < rank - 2 ? dim : 2 * rank - 3 - dim;
  }
  return dims;
}

class HeadSharer : public Rewriter {
 public:
  explicit HeadSharer(const Function& source) : Rewriter(source), aliases_(source) {}

  bool has_shared() const { return has_shared_; }

 private:
  void rewrite(const Operation& operation) override {
    if (!is_over_heads(operation) || !operation.outs.empty() || operation.is_grouped()) {
      copy(operation);
    } else if (operation.opcode == Opcode::attention) {
      attention(operation);
    } else {
      matmul(operation);
    }
  }

  // Attention that is written out multiplies by the transposed keys, and by the values.
  void matmul(const Operation& operation) {
    OperationSpec spec = spec_of(operation);
    const Value* right = operation.operands[1];
    const bool is_transposed =
        right->is(Opcode::permute) &&
        right->producer->get<std::vector<Size>>("dims") == transposition(right->type.rank());
    const Value* spread =
        spread_of(is_transposed ? right->producer->operands.front() : right, operation);
    if (spread == nullptr) {
      spec.operands[1] = unwidened(*right, operation);
      copy(operation, std::move(spec));
      return;
    }
    spec.operands = {in_groups(*operation.operands[0], *spread), unwidened(*spread, operation)};
    if (is_transposed) {
      spec.operands[1] =
          add({Opcode::permute, {spec.operands[1]}, {{"dims", transposition(spread->type.rank())}}})
              .result();
    }
    add_in_groups(operation, std::move(spec));
  }

  void attention(const Operation& operation) {
    OperationSpec spec = spec_of(operation);
    const Value* keys = spread_of(operation.operands[1], operation);
    const Value* values = keys != nullptr ? spread_of(operation.operands[2], operation) : nullptr;
    if (values == nullptr ||
        !std::ranges::equal(heads_and_repeats(*keys), heads_and_repeats(*values))) {
      spec.operands[1] = unwidened(*operation.operands[1], operation);
      spec.operands[2] = unwidened(*operation.operands[2], operation);
      copy(operation, std::move(spec));
      return;
    }
    spec.operands[0] = in_groups(*operation.operands[0], *keys);
    spec.operands[1] = unwidened(*keys, operation);
    spec.operands[2] = unwidened(*values, operation);
    if (spec.operands.size() > 3) {
      spec.operands[3] = in_groups(*operation.operands[3], *keys);
    }
    add_in_groups(operation, std::move(spec));
  }

  void add_in_groups(const Operation& operation, OperationSpec spec) {
    spec.annotations.clear();
    const Value* grouped = add(std::move(spec)).result();
    map(operation.result(),
        viewed(grouped, operation.result()->type.shape, operation.result()->name));
    has_shared_ = true;
  }

  // If it is a view of a 16-bit tensor that was cast to `f32`, the same view of that tensor.
  const Value* unwidened(const Value& matrix, const Operation& attention) {
    std::vector<const Operation*> views;
    const Value* base = &matrix;
    for (; base->producer != nullptr && base->producer->category() == Category::view &&
           base->producer->proved_view;
         base = base->producer->operands.front()) {
      views.push_back(base->producer);
    }
    const Value* narrow = base->is(Opcode::cast) ? base->producer->operands.front() : nullptr;
    if (narrow == nullptr || base->type.dtype != DType::f32 || !is_half(narrow->type.dtype) ||
        attention.made_type().dtype != DType::f32 || base->block != attention.parent ||
        aliases_.is_changed(*base) ||
        aliases_.is_changed_between(*narrow, *base->producer, attention)) {
      return mapped(&matrix);
    }
    narrow = mapped(narrow);
    for (auto view = views.rbegin(); view != views.rend(); ++view) {
      OperationSpec spec = spec_of(**view);
      spec.opcode = spec.opcode == Opcode::view ? Opcode::reshape : spec.opcode;
      spec.operands = {narrow};
      for (std::optional<Annotation>& annotation : spec.annotations) {
        if (annotation) {
          annotation->dtype = narrow->type.dtype;
        }
      }
      narrow = add(std::move(spec)).result();
    }
    has_shared_ = true;
    return narrow;
  }

  // The `expand` of which an operand is the heads and their repeats in one dimension, if it is one.
  const Value* spread_of(const Value* merged, const Operation& attention) const {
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

bool is_over_heads(const Operation& operation) {
  return operation.opcode == Opcode::attention ||
         (operation.opcode == Opcode::matmul &&
          operation.operands[1]->type.shape.size() > heads_from_end &&
          operation.operands[0]->type.rank() == operation.operands[1]->type.rank());
}

FunctionPtr share_heads(const Function& function) {
  HeadSharer sharer(function);
  FunctionPtr result = sharer.run();
  return sharer.has_shared() ? drop_unused(*result) : std::move(result);
}

}  // namespace hostjit::passes
