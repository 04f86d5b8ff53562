// The passes that add and drop what the compiler assumes about layouts.
#include <set>

#include "ir/ranks.hpp"
#include "ir/rewriter.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

// Each round rewrites the whole function, and may refute no more than one guess.
constexpr int max_guessing_rounds = 8;

class DenseArguments : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Annotation parameter_type(const Parameter& parameter) override {
    Annotation type = mapped(parameter.declared);
    type.dense = type.is_tensor;
    return type;
  }
};

class Forgetter : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Annotation parameter_type(const Parameter& parameter) override {
    Annotation type = mapped(parameter.declared);
    type.dense = false;
    return type;
  }

  void rewrite(const Operation& operation) override {
    if (phase_of(operation) == Phase::wait) {
      return;
    }
    if (operation.opcode == Opcode::pack && operation.requirements.empty()) {
      return map(operation.result(), mapped(operation.operands.front()));
    }
    OperationSpec spec = spec_of(operation);
    if (operation.opcode == Opcode::pack_filters) {
      copy(operation, std::move(spec));
      return;
    }
    if (operation.opcode == Opcode::convolution &&
        operation.find<std::string>("method") != nullptr) {
      spec.operands.pop_back();
    }
    for (std::optional<Annotation>& annotation : spec.annotations) {
      if (annotation) {
        annotation->dense = false;
      }
    }
    std::erase_if(spec.attributes, [](const Attribute& each) {
      return each.name == "phase" || each.name == "method";
    });
    if (operation.opcode == Opcode::alloc) {
      std::erase_if(spec.attributes,
                    [](const Attribute& attribute) { return attribute.name != "order"; });
    }
    copy(operation, std::move(spec));
  }
};

// Takes each carried tensor that starts dense to stay so, except those in `refuted`, to which it
// adds the ones for which that proves false.
class LayoutGuess : public Rewriter {
 public:
  LayoutGuess(const Function& source, std::set<std::uint32_t>& refuted)
      : Rewriter(source), refuted_(refuted) {}

 private:
  void rewrite(const Operation& operation) override {
    if (!operation.is_loop()) {
      copy(operation);
      return;
    }
    OperationSpec spec = spec_of(operation);
    const Values initial = mapped(operation.initial_values());
    spec.annotations.resize(initial.size());
    std::vector<std::size_t> guessed;
    for (std::size_t position = 0; position < initial.size(); ++position) {
      std::optional<Annotation>& annotation = spec.annotations[position];
      const Type& type = initial[position]->type;
      if (type.rank() > 0 && type.is_dense() &&
          !refuted_.contains(operation.results[position]->id)) {
        annotation = annotation.value_or(Annotation::of(type));
        annotation->dense = true;
        guessed.push_back(position);
      } else if (annotation) {
        annotation->dense = false;
      }
    }
    const Values& yielded = copy(operation, std::move(spec)).blocks.back()->terminator().operands;
    for (const std::size_t position : guessed) {
      if (!yielded[position]->type.is_dense()) {
        refuted_.insert(operation.results[position]->id);
      }
    }
  }

  std::set<std::uint32_t>& refuted_;
};

}  // namespace

FunctionPtr assume_dense_arguments(const Function& function) {
  return DenseArguments(function).run();
}

FunctionPtr forget_assumptions(const Function& function) { return Forgetter(function).run(); }

FunctionPtr infer_layouts(const Function& function) {
  std::set<std::uint32_t> refuted;
  for (int round = 0; round < max_guessing_rounds; ++round) {
    const std::size_t known = refuted.size();
    FunctionPtr guess = LayoutGuess(function, refuted).run();
    if (refuted.size() == known) {
      return guess;
    }
  }
  for (const Value& value : function.values()) {
    refuted.insert(refuted.end(), value.id);
  }
  return LayoutGuess(function, refuted).run();
}

}  // namespace hostjit::passes
