// Gives every operation that computes a tensor a destination, which none of its operands overlaps
// unless it is read at the very indices that are written.
#include "analysis/aliases.hpp"
#include "analysis/domain.hpp"
#include "ir/groups.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class AllocInserter : public Rewriter {
 public:
  explicit AllocInserter(const Function& source) : Rewriter(source), aliases_(source) {}

 private:
  void rewrite(const Operation& operation) override {
    const Operation* holder = operation.parent->parent;
    const bool computes = is_group(operation.opcode) ||
                          (operation.info().computes() && operation.made_type().is_tensor);
    OperationSpec spec = spec_of(operation);
    if (operation.opcode == Opcode::scatter) {
      scatter_safely(operation, std::move(spec));
    } else if (!computes || (holder != nullptr && is_group(holder->opcode))) {
      copy(operation, std::move(spec));
    } else if (operation.outs.empty()) {
      for (const Value* result : operation.results) {
        spec.outs.push_back(buffer_like(*result, result->name));
        map(result, spec.outs.back());
      }
      // The destination's type now says the same.
      spec.annotations.clear();
      copy(operation, std::move(spec));
    } else {
      write_safely(operation, std::move(spec));
    }
  }

  const Value* buffer_like(const Value& value, std::string name = {}) {
    return add({.opcode = Opcode::alloc, .annotations = {mapped(Annotation::of(value.type))}},
               std::move(name))
        .result();
  }

  void write_safely(const Operation& operation, OperationSpec spec) {
    std::vector<std::pair<const Value*, const Value*>> detours;
    for (std::size_t out = 0; out < operation.outs.size(); ++out) {
      if (overlaps(operation, out)) {
        detours.emplace_back(buffer_like(*operation.outs[out]), spec.outs[out]);
        spec.outs[out] = detours.back().first;
      }
    }
    copy(operation, std::move(spec));
    for (const auto& [temporary, destination] : detours) {
      add({.opcode = Opcode::copy, .operands = {temporary}, .outs = {destination}});
    }
  }

  void scatter_safely(const Operation& operation, OperationSpec spec) {
    for (std::size_t position = 1; position < spec.operands.size(); ++position) {
      if (aliases_.may_overlap(*operation.operands[position], *operation.operands.front())) {
        const Value* kept = buffer_like(*operation.operands[position]);
        add({.opcode = Opcode::copy, .operands = {spec.operands[position]}, .outs = {kept}});
        spec.operands[position] = kept;
      }
    }
    copy(operation, std::move(spec));
  }

  bool overlaps(const Operation& operation, std::size_t out) const {
    const Value& destination = *operation.outs[out];
    bool found = false;
    analysis::for_each_read(operation, [&](const Value& read) {
      found = found ||
              (aliases_.may_overlap(read, destination) &&
               !(&read == &destination && analysis::reads_where_it_writes(operation, read, out)));
    });
    for (std::size_t other = 0; other < operation.outs.size(); ++other) {
      found = found || (other != out && aliases_.may_overlap(*operation.outs[other], destination));
    }
    return found;
  }

  analysis::Aliases aliases_;
};

}  // namespace

FunctionPtr insert_allocs(const Function& function) { return AllocInserter(function).run(); }

}  // namespace hostjit::passes
