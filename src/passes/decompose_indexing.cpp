// Rewrites `index_put`, and for a GPU `argsort`, as operations that kernels do.
#include <algorithm>

#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// The order that exchanges `dim` with the last dimension, and so is its own inverse.
std::vector<Size> exchanging(int dim, int rank) {
  std::vector<Size> dims;
  dims.reserve(static_cast<std::size_t>(rank));
  for (int each = 0; each < rank; ++each) {
    dims.emplace_back(each == dim ? rank - 1 : each == rank - 1 ? dim : each);
  }
  return dims;
}

class IndexingDecomposer : public Rewriter {
 public:
  IndexingDecomposer(const Function& source, const Target& target)
      : Rewriter(source), target_(target) {}

 private:
  struct Rows {
    const Value* keys;
    const Value* positions;
  };

  void rewrite(const Operation& operation) override {
    if (operation.opcode == Opcode::index_put && !operation.is_grouped()) {
      index_put(operation);
    } else if (operation.opcode == Opcode::argsort && target_.gpu && !operation.is_grouped()) {
      argsort(operation);
    } else {
      copy(operation);
    }
  }

  const Value* value(Opcode opcode, Values operands, std::vector<Attribute> attributes = {}) {
    return add({opcode, std::move(operands), std::move(attributes)}).result();
  }

  const Value* number(Size size) { return builder().immediate(size); }

  // Gives `tensor` the place of the operation's result or destination.
  void finish(const Operation& operation, const Value* tensor) {
    OperationSpec spec = spec_of(operation);
    spec.opcode = Opcode::copy;
    spec.operands = {tensor};
    spec.attributes.clear();
    copy(operation, std::move(spec));
  }

  void index_put(const Operation& operation) {
    OperationSpec spec = spec_of(operation);
    const bool plain = spec.outs.empty() && spec.annotations.empty();
    const Value* updated =
        add({Opcode::copy, {spec.operands.front()}}, plain ? operation.result()->name : "")
            .result();
    spec.operands.front() = updated;
    add({Opcode::scatter, spec.operands, spec.attributes});
    if (plain) {
      map(operation.result(), updated);
    } else {
      finish(operation, updated);
    }
  }

  void argsort(const Operation& operation) {
    const Value* operand = mapped(operation.operands.front());
    const int dim = operation.dims.front();
    const Size length = operand->type.shape[static_cast<std::size_t>(dim)];
    const auto* written = operation.find<Size>("count");
    const Size count = written != nullptr ? mapped(*written) : length;
    const bool descending = operation.get<bool>("descending");
    if (count == 1 && descending) {
      finish(operation, value(Opcode::argmax, {operand}, {{"dim", Size(dim)}, {"keepdim", true}}));
      return;
    }
    const Attribute exchange{"dims", exchanging(dim, operand->type.rank())};
    const Value* positions =
        sorting_network(value(Opcode::permute, {operand}, {exchange}), descending, operation);
    // The declared size is what refuses a count that is out of range.
    Annotation type = Annotation::of(positions->type);
    type.shape.back() = count;
    positions = add({.opcode = Opcode::slice,
                     .operands = {positions},
                     .attributes = {{"dim", Size(-1)}, {"stop", count}},
                     .annotations = {type}})
                    .result();
    finish(operation, value(Opcode::permute, {positions}, {exchange}));
  }

  // A bitonic network in the form that always moves the lesser element forward: each merge of runs
  // first compares mirrored places. Places past the end would hold the greatest elements and never
  // move, so any length needs no padding.
  const Value* sorting_network(const Value* rows, bool descending, const Operation& origin) {
    const Size length = rows->type.shape.back();
    const Value* unsorted = value(Opcode::expand, {value(Opcode::arange, {number(length)})},
                                  {{"shape", rows->type.shape}});
    builder().begin({.opcode = Opcode::while_,
                     .operands = {value(Opcode::copy, {rows}), value(Opcode::copy, {unsorted}),
                                  number(1), number(1)},
                     .location = origin.location});
    const std::vector<std::string> unnamed(4);
    const Value* sorted_run = builder().begin_block(unnamed).arguments[2];
    builder().end_block({value(Opcode::lt, {sorted_run, number(length)})}, origin.location);

    const Values carried = builder().begin_block(unnamed).arguments;
    const Value* run = carried[2];
    const Value* distance = carried[3];
    const Value* merged = value(Opcode::mul, {run, number(2)});
    const Value* mask = value(Opcode::where, {value(Opcode::eq, {distance, run}),
                                              value(Opcode::sub, {merged, number(1)}), distance});
    const Rows next = exchange_across({carried[0], carried[1]}, mask, descending);
    const Value* is_done = value(Opcode::eq, {distance, number(1)});
    const Value* nearer = value(Opcode::floordiv, {distance, number(2)});
    builder().end_block({next.keys, next.positions, value(Opcode::where, {is_done, merged, run}),
                         value(Opcode::where, {is_done, merged, nearer})},
                        origin.location);
    return builder().end(unnamed).results[1];
  }

  // Orders each pair of places that differ in the bits of `mask`.
  Rows exchange_across(const Rows& own, const Value* mask, bool descending) {
    const Value* length = number(own.keys->type.shape.back());
    const Value* place = value(Opcode::arange, {length});
    const Value* across =
        value(Opcode::sub, {value(Opcode::or_, {place, mask}), value(Opcode::and_, {place, mask})});
    const Value* partner =
        value(Opcode::where, {value(Opcode::lt, {across, length}), across, place});
    const auto of_partner = [&](const Value* rows) {
      return value(Opcode::index_select, {rows, partner}, {{"dim", Size(-1)}});
    };
    const Rows other{of_partner(own.keys), of_partner(own.positions)};
    const Value* other_is_first = is_before(other.keys, own.keys, descending);
    const Value* own_is_first = is_before(own.keys, other.keys, descending);
    const Value* precedes =
        value(Opcode::where, {value(Opcode::eq, {other_is_first, own_is_first}),
                              value(Opcode::lt, {other.positions, own.positions}), other_is_first});
    const Value* takes = value(Opcode::ne, {precedes, value(Opcode::lt, {partner, place})});
    return {value(Opcode::where, {takes, other.keys, own.keys}),
            value(Opcode::where, {takes, other.positions, own.positions})};
  }

  const Value* is_before(const Value* left, const Value* right, bool descending) {
    if (descending) {
      std::swap(left, right);
    }
    if (!is_float(left->type.dtype)) {
      return value(Opcode::lt, {left, right});
    }
    // A number is before NaN too.
    return value(Opcode::and_, {value(Opcode::eq, {left, left}),
                                value(Opcode::not_, {value(Opcode::ge, {left, right})})});
  }

  Target target_;
};

}  // namespace

FunctionPtr decompose_indexing(const Function& function, const Target& target) {
  return IndexingDecomposer(function, target).run();
}

}  // namespace hostjit::passes
