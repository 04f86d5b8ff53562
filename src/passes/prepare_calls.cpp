// Gives each `call` and `launch` what its declaration promises: destinations for its new tensors,
// row-major operands, and written tensors that overlap nothing else that it sees.
#include <algorithm>

#include "analysis/aliases.hpp"
#include "ir/declaration.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

class CallPreparer : public Rewriter {
 public:
  explicit CallPreparer(const Function& source) : Rewriter(source), aliases_(source) {}

 private:
  // A temporary, and where its elements go after the call.
  using Detours = std::vector<std::pair<const Value*, const Value*>>;

  void rewrite(const Operation& operation) override {
    if (operation.callee == nullptr) {
      copy(operation);
      return;
    }
    OperationSpec spec = spec_of(operation);
    const Detours detours = isolate(operation, spec);
    std::vector<std::string> names;
    for (const Value* result : operation.results) {
      if (is_new_external_result(*result)) {
        spec.outs.push_back(buffer_like(*result, result->name));
        map(result, spec.outs.back());
      } else {
        names.push_back(result->name);
      }
    }
    builder().begin(std::move(spec));
    auto kept = builder().end(names).results.begin();
    for (const Value* result : operation.results) {
      if (const Value* argument = viewed_tensor(*result)) {
        map(result, mapped(argument));
        ++kept;
      } else if (!result->is_tensor()) {
        map(result, *kept++);
      }
    }
    for (const auto& [temporary, destination] : detours) {
      add({.opcode = Opcode::copy, .operands = {temporary}, .outs = {destination}});
    }
  }

  // Puts temporaries in the place of the tensors that the callee cannot be given.
  Detours isolate(const Operation& operation, OperationSpec& spec) {
    const Declaration& callee = *operation.callee;
    const auto is_usable = [&](const Value& tensor, const Values& written) {
      return (callee.strided || tensor.type.is_dense()) &&
             std::ranges::none_of(
                 written, [&](const Value* other) { return aliases_.may_overlap(tensor, *other); });
    };
    Detours detours;
    Values written;
    for (std::size_t position = 0; position < spec.operands.size(); ++position) {
      if (callee.parameters()[position].inout) {
        if (const Value*& operand = spec.operands[position];
            !is_usable(*operation.operands[position], written)) {
          operand = detours.emplace_back(add({Opcode::copy, {operand}}).result(), operand).first;
        }
        written.push_back(operation.operands[position]);
      }
    }
    for (std::size_t position = 0; position < spec.outs.size(); ++position) {
      const Value& out = *operation.outs[position];
      if (!is_usable(out, written)) {
        spec.outs[position] = detours.emplace_back(buffer_like(out), spec.outs[position]).first;
      }
      written.push_back(&out);
    }
    for (std::size_t position = 0; position < spec.operands.size(); ++position) {
      const Value& operand = *operation.operands[position];
      if (operand.is_tensor() && !callee.parameters()[position].inout &&
          !is_usable(operand, written)) {
        spec.operands[position] = add({Opcode::copy, {spec.operands[position]}}).result();
      }
    }
    return detours;
  }

  const Value* buffer_like(const Value& value, std::string name = {}) {
    return add({.opcode = Opcode::alloc, .annotations = {mapped(Annotation::of(value.type))}},
               std::move(name))
        .result();
  }

  analysis::Aliases aliases_;
};

}  // namespace

FunctionPtr prepare_calls(const Function& function) { return CallPreparer(function).run(); }

}  // namespace hostjit::passes
