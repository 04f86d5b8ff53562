// Starts each collective as soon as its operand is there, and spells out the size of its result.
#include <algorithm>

#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class Starter : public Rewriter {
 public:
  explicit Starter(const Function& source)
      : Rewriter(source), precedes_(source.operations().size()) {
    for (const Operation& operation : source.operations()) {
      if (is_collective(operation)) {
        std::uint32_t place = operation.id;
        while (place > 0 && may_pass(operation, source.operations()[place - 1])) {
          --place;
        }
        precedes_[place] = &operation;
      }
    }
  }

 private:
  // Only what computes values is passed, so collectives and effects keep their order.
  bool may_pass(const Operation& collective, const Operation& earlier) const {
    bool passes = earlier.parent == collective.parent && earlier.outs.empty() &&
                  collective.outs.empty() && earlier.info().traits.is_pure &&
                  collective.operands.front()->producer != &earlier;
    for_each_written_size(collective, [&](Size size) {
      passes = passes && std::ranges::none_of(size.symbols(), [&](SymbolId id) {
                 return source().symbol(id).value->producer == &earlier;
               });
    });
    return passes;
  }

  // At the top, these cannot come between the operations that `split-streams` would put in a loop.
  void enter(const Block& block) override {
    if (block.parent == nullptr && std::ranges::any_of(source().operations(), needs_own_part)) {
      rank_ = builder().as_size(*add({.opcode = Opcode::rank}).result());
      world_size_ = builder().as_size(*add({.opcode = Opcode::world_size}).result());
    }
  }

  static bool needs_own_part(const Operation& operation) {
    return operation.opcode == Opcode::reduce_scatter && !stated_size(operation);
  }

  void rewrite(const Operation& operation) override {
    if (const Operation* collective = precedes_[operation.id]) {
      OperationSpec spec = spec_of(*collective);
      if (deals_parts(*collective) && spec.find<Size>("size") == nullptr) {
        spec.attributes.push_back({"size", result_size(*collective)});
      }
      copy(*collective, std::move(spec));
    }
    if (!is_collective(operation)) {
      copy(operation);
    }
  }

  Size result_size(const Operation& collective) {
    if (const std::optional<Size> stated = stated_size(collective)) {
      return mapped(*stated);
    }
    const Size own = mapped(collective.operands.front())
                         ->type.shape[static_cast<std::size_t>(collective.dims.front())];
    if (collective.opcode == Opcode::reduce_scatter) {
      return floor_div((rank_ + 1) * own, world_size_) - floor_div(rank_ * own, world_size_);
    }
    return builder().as_size(*builder()
                                  .add({.opcode = Opcode::all_reduce,
                                        .operands = {builder().immediate(own)},
                                        .location = collective.location})
                                  .result());
  }

  // By the id of an operation: the collective that goes before it, or in its place.
  std::vector<const Operation*> precedes_;
  Size rank_;
  Size world_size_;
};

}  // namespace

FunctionPtr start_collectives(const Function& function) { return Starter(function).run(); }

}  // namespace hostjit::passes
