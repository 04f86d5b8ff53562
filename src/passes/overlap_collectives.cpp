// Parts each collective into its start and a wait, which comes just before the first operation
// that needs it to have ended. The wait names both buffers, and so keeps them alive.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// More than these at once gain nothing, and each holds its buffers.
constexpr std::size_t most_in_flight = 16;

class Overlapper : public Rewriter {
 public:
  explicit Overlapper(const Function& source) : Rewriter(source), aliases_(source) {}

 private:
  void enter(const Block& /*block*/) override { in_flight_.emplace_back(); }

  Values leave(const Block& block) override {
    wait_for([](const Operation& /*collective*/) { return true; });
    in_flight_.pop_back();
    return Rewriter::leave(block);
  }

  void rewrite(const Operation& operation) override {
    const bool starts =
        is_collective(operation) && !operation.outs.empty() && phase_of(operation) == Phase::whole;
    const bool is_full = starts && in_flight_.back().size() >= most_in_flight;
    const auto first = source().operations().begin();
    wait_for([&](const Operation& collective) {
      return is_full || std::any_of(first + operation.id, first + operation.end_id,
                                    [&](const Operation& each) { return needs(each, collective); });
    });
    if (starts) {
      add_phase(operation, "start");
      in_flight_.back().push_back(&operation);
    } else {
      copy(operation);
    }
  }

  bool needs(const Operation& operation, const Operation& collective) const {
    if (operation.category() == Category::view || operation.opcode == Opcode::size) {
      return false;
    }
    const auto names = [&](const Values& values, const Values& buffer) {
      return std::ranges::any_of(values, [&](const Value* value) {
        return value->is_tensor() && aliases_.may_overlap(*value, *buffer.front());
      });
    };
    // What is neither may free an operand, write it, or pass it on under another name.
    const bool only_reads = operation.info().computes() || operation.category() == Category::query;
    return names(operation.operands, collective.outs) || names(operation.outs, collective.outs) ||
           names(operation.outs, collective.operands) ||
           (!only_reads && names(operation.operands, collective.operands));
  }

  template <typename Condition>
  void wait_for(const Condition& is_due) {
    std::vector<const Operation*> later;
    for (const Operation* collective : in_flight_.back()) {
      is_due(*collective) ? add_phase(*collective, "wait") : later.push_back(collective);
    }
    in_flight_.back() = std::move(later);
  }

  void add_phase(const Operation& collective, std::string phase) {
    OperationSpec spec = spec_of(collective);
    spec.attributes.push_back({"phase", std::move(phase)});
    builder().add(std::move(spec));
  }

  analysis::Aliases aliases_;
  std::vector<std::vector<const Operation*>> in_flight_;  // of each open block
};

}  // namespace

FunctionPtr overlap_collectives(const Function& function) { return Overlapper(function).run(); }

}  // namespace hostjit::passes
