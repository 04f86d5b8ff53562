// What a program knows of an embedder's function or kernel: its shape rule, aliasing and effects.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::ir {

// Immutable, and shared by every operation that names it.
struct Declaration {
  struct Result {
    Annotation type;
    // The parameter that it is. Without one, a tensor result is new.
    std::optional<std::size_t> alias;

    bool is_new_tensor() const { return type.is_tensor && !alias; }
  };

  // A function with no operations. It has the name and the parameters, and binds the symbols.
  std::shared_ptr<const Function> signature;
  std::vector<Result> results;
  // Its results depend on its arguments alone, so a call may be dropped, or merged with its equal.
  bool pure = false;
  // It takes tensors of any strides. Otherwise they are made row-major for it.
  bool strided = false;

  const std::string& name() const { return signature->name(); }
  const std::vector<Parameter>& parameters() const { return signature->parameters(); }
  // `@f(%x: f32[N]) -> (f32[N]) pure`
  std::string text() const;
};

// Refuses two different declarations of one name in `function`.
void require_same(const Function& function, Location location, const Declaration& first,
                  const Declaration& second);

// The first `call` or `launch` of each declaration, in the order of the text.
std::vector<const Operation*> first_external_uses(const Function& function);

// For each result that the `call` or `launch` has, its position among the declared ones. With
// `out=`, new tensors are not results.
std::vector<std::size_t> declared_positions(const Operation& operation);

// The operands that an operation writes because they are declared `inout`.
Values inout_operands(const Operation& operation);

bool is_pure_call(const OperationSpec& operation);

// The tensor whose memory `value` shows, if it is a view or a result declared to be an argument.
const Value* viewed_tensor(const Value& value);

// Whether a `call` or `launch` gives it as a new tensor.
bool is_new_external_result(const Value& value);

}  // namespace hostjit::ir
