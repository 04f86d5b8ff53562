// Lets a kernel write its result over an operand that is freed right after it.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class BufferReuser : public Rewriter {
 public:
  BufferReuser(const Function& source, const Target& target)
      : Rewriter(source),
        is_gpu_(target.gpu),
        aliases_(source),
        donors_(source.value_count()),
        dropped_(source.operations().size()) {
    for (const Operation& operation : source.operations()) {
      for (std::size_t out = 0; out < operation.outs.size(); ++out) {
        find_donor(operation, out);
      }
    }
  }

 private:
  void find_donor(const Operation& operation, std::size_t out) {
    const Value& buffer = *operation.outs[out];
    if (!buffer.is(Opcode::alloc) || buffer.block != operation.parent ||
        aliases_.users(buffer).front() != &operation) {
      return;
    }
    const auto& operations = source().operations();
    for (std::uint32_t id = operation.end_id; operations[id].opcode == Opcode::dealloc; ++id) {
      const Value& dying = *operations[id].operands.front();
      if (!dropped_[id] && dying.id < buffer.id && dying.is(Opcode::alloc) &&
          dying.block == buffer.block && dying.type == buffer.type &&
          aliases_.successors(dying).empty() && can_overwrite(operation, dying, out) &&
          (!is_gpu_ || !aliases_.is_returned(buffer) || only_finishes(operation, dying))) {
        donors_[buffer.id] = &dying;
        dropped_[id] = true;
        return;
      }
    }
  }

  // A result has a new address at each call, and cuBLAS's part of a graph cannot follow one. So on
  // a GPU it takes over only what a matmul has just written, for its epilogue.
  bool only_finishes(const Operation& operation, const Value& dying) const {
    bool reads_more = false;
    analysis::for_each_read(operation, [&](const Value& read) {
      reads_more = reads_more || (&read != &dying && read.type.rank() > 1);
    });
    return !reads_more && donors_[dying.id] == nullptr &&
           aliases_.users(dying).front()->opcode == Opcode::matmul &&
           std::ranges::none_of(operation.members(), [](const Operation* member) {
             return member->category() == Category::reduction ||
                    member->category() == Category::row;
           });
  }

  bool can_overwrite(const Operation& operation, const Value& dying, std::size_t out) const {
    const auto is_dying = [&](const Value* value) { return &aliases_.root(*value) == &dying; };
    bool through_view = false;
    analysis::for_each_read(operation, [&](const Value& read) {
      through_view = through_view || (is_dying(&read) && &read != &dying);
    });
    return !through_view && std::ranges::none_of(operation.outs, is_dying) &&
           analysis::reads_where_it_writes(operation, dying, out);
  }

  void rewrite(const Operation& operation) override {
    if (const Value* donor =
            operation.opcode == Opcode::alloc ? donors_[operation.result()->id] : nullptr) {
      map(operation.result(), mapped(donor));
    } else if (!dropped_[operation.id]) {
      copy(operation);
    }
  }

  bool is_gpu_;
  analysis::Aliases aliases_;
  Values donors_;
  std::vector<bool> dropped_;
};

}  // namespace

FunctionPtr reuse_buffers(const Function& function, const Target& target) {
  return BufferReuser(function, target).run();
}

}  // namespace hostjit::passes
