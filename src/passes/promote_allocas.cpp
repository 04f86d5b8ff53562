// Moves small temporaries of static size onto the stack. An `alloca` lasts to the end of its scope,
// so one whose temporary has been freed serves the next of its type.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "analysis/streams.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

constexpr std::int64_t largest_promoted_bytes = 512;
// For all the allocas that this pass adds to a function.
constexpr std::int64_t frame_budget = 4096;

class Promoter : public Rewriter {
 public:
  Promoter(const Function& source, const Target& target)
      : Rewriter(source), aliases_(source), target_(target), promoted_(source.value_count()) {}

 private:
  void rewrite(const Operation& operation) override {
    if (operation.opcode == Opcode::dealloc && promoted_[operation.operands.front()->id]) {
      // A free in a branch does not free it for what follows the branch's sibling.
      if (operation.operands.front()->block == operation.parent) {
        idle_.push_back(mapped(operation.operands.front()));
      }
    } else if (operation.opcode == Opcode::alloc && is_small_temporary(*operation.result()) &&
               promote(operation)) {
      promoted_[operation.result()->id] = true;
    } else {
      copy(operation);
    }
  }

  bool is_small_temporary(const Value& buffer) const {
    return provably_at_most(buffer.type.bytes(), largest_promoted_bytes) &&
           buffer.type.static_shape() && aliases_.successors(buffer).empty() &&
           !aliases_.is_returned(buffer) && buffer.producer->attributes.empty() &&
           (!target_.gpu || aliases_.is_used_only_by_host(buffer));
  }

  bool promote(const Operation& alloc) {
    const Value& buffer = *alloc.result();
    const auto idle = std::ranges::find_if(idle_, [&](const Value* each) {
      return each->type == buffer.type && builder().is_visible(*each) &&
             (analysis::stream_loop_around(*each->producer) != nullptr) ==
                 (analysis::stream_loop_around(alloc) != nullptr);
    });
    if (idle != idle_.end()) {
      map(&buffer, *idle);
      idle_.erase(idle);
      return true;
    }
    const std::int64_t bytes =
        std::max<std::int64_t>(buffer.type.bytes().constant().value_or(0), 16);
    if (spent_ + bytes > frame_budget) {
      return false;
    }
    spent_ += bytes;
    OperationSpec spec = spec_of(alloc);
    spec.opcode = Opcode::alloca;
    copy(alloc, std::move(spec));
    return true;
  }

  analysis::Aliases aliases_;
  Target target_;
  std::vector<bool> promoted_;
  Values idle_;
  std::int64_t spent_ = 0;
};

}  // namespace

FunctionPtr promote_allocas(const Function& function, const Target& target) {
  return Promoter(function, target).run();
}

}  // namespace hostjit::passes
