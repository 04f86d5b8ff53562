// Makes a new function from an old one. By default it copies; a pass overrides what it changes.
// Types, requirements and symbols are inferred afresh, so they cannot go stale.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "ir/builder.hpp"
#include "ir/function.hpp"

namespace hostjit::ir {

class Rewriter {
 public:
  explicit Rewriter(const Function& source);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  std::unique_ptr<Function> run();

 protected:
  // Adds whatever takes the place of `operation`, and maps its results. Not called for terminators.
  virtual void rewrite(const Operation& operation) { copy(operation); }
  // Called before a block's operations, once its arguments are mapped.
  virtual void enter(const Block& /*block*/) {}
  // The operands of a block's terminator; may add operations before it.
  virtual Values leave(const Block& block) { return mapped(block.terminator().operands); }
  virtual Annotation parameter_type(const Parameter& parameter);

  // Adds `operation` again, as it is or as `spec` says, rewriting its blocks and mapping its
  // results.
  const Operation& copy(const Operation& operation) { return copy(operation, spec_of(operation)); }
  const Operation& copy(const Operation& operation, OperationSpec spec);

  // Rewrites the operations of `block` into the current one, and gives what it yields.
  Values rewrite_block(const Block& block);

  // What the text says of `operation`, in terms of the new function.
  OperationSpec spec_of(const Operation& operation);
  // The same, with a result in place of `out=`.
  OperationSpec value_spec_of(const Operation& operation);
  // Adds an operation at the place in the text of the one being rewritten.
  const Operation& add(OperationSpec spec, std::string result_name = {});

  const Value* value(OperationSpec spec) { return add(std::move(spec)).result(); }
  // `spec` is the last step of what `operation` becomes, and so takes its name, type and
  // destination.
  void replace(const Operation& operation, OperationSpec spec);
  // Rewrites the members of a `fused` or a `lane0` in its place.
  void dissolve(const Operation& group);

  const Value* mapped(const Value* value);
  Values mapped(std::span<const Value* const> values);
  Size mapped(Size size);
  Annotation mapped(const Annotation& annotation);
  void map(const Value* old_value, const Value* new_value);

  const Function& source() const { return source_; }
  Builder& builder() { return builder_; }

 private:
  const Function& source_;
  Builder builder_;
  Values values_;
  std::unordered_map<Size, Size, SizeHash> sizes_;  // as they have been mapped
  Location location_;
};

// A copy that prints the same.
std::unique_ptr<Function> clone(const Function& function);

}  // namespace hostjit::ir
