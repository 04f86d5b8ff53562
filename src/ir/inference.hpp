// What a shape rule works with: one operation's operands and attributes, and ways to refuse them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.hpp"
#include "ir/function.hpp"

namespace hostjit::ir {

// Such a size of a `concat` gets a symbol, or a chain of them would take quadratic time.
bool is_long_sum(Size size);

class Inference {
 public:
  // Built only if a requirement cannot be proved.
  using Message = std::function<std::string()>;

  Inference(Builder& builder, Operation& operation) : builder_(builder), operation_(operation) {}

  // Checks the counts of operands, the attributes, and that everything named is in sight.
  void verify_form() const;
  // Runs the shape rule, applies the annotation or `out=`, and makes the result.
  void infer(std::string result_name);
  // The same for a `call` or `launch`, which has as many results as its declaration says.
  void infer_declared(const std::vector<std::string>& result_names);

  Operation& operation() const { return operation_; }
  std::string_view name() const { return operation_.info().name; }
  std::size_t operand_count() const { return operation_.operands.size(); }
  const Value& operand(std::size_t position) const { return *operation_.operands[position]; }
  // These refuse an operand of the other kind.
  const Type& tensor(std::size_t position) const;
  const Type& scalar(std::size_t position) const;
  Size as_size(std::size_t position) const;
  // The annotation, or the type of `out=`, for operations that have no operand to take theirs from.
  Type declared_type();
  // Counted from the front. Rank 0 accepts 0 and -1 if `allow_rank_zero`.
  int dimension(std::int64_t dim, const Value& of, bool allow_rank_zero = false) const;

  std::string describe(const Value& value) const { return builder_.function().describe(value); }
  std::string describe(std::size_t position) const { return describe(operand(position)); }
  std::string text(Size size) const { return builder_.function().to_string(size); }
  // "%a is f32[2] and %b is f32[3]"
  std::string describe(std::size_t first, std::size_t second) const;

  // "matmul needs WHAT, but FOUND"
  std::string needs(std::string_view what, std::string_view found) const;
  [[noreturn]] void refuse(std::string_view what, std::string_view found) const;
  [[noreturn]] void fail(std::string_view message) const;

  // Refuses what is provably false, and records what cannot be proved. Gives the simpler size.
  Size require_equal(Size left, Size right, const Message& message);
  void require_at_most(Size left, Size right, const Message& message);
  void require_non_negative(Size size);
  // That `type` is what `declared` says.
  void require_type(const Type& type, const Annotation& declared, const Message& message);
  void require_destination(const Value& out, const Type& made);

  // The shape that `shape` and `other` broadcast to.
  std::vector<Size> broadcast(std::span<const Size> shape, std::span<const Size> other,
                              const Message& message);

  void set_result(Type type) { result_ = std::move(type); }
  void add_declared_result(Type type) { declared_results_.push_back(std::move(type)); }

 private:
  void verify_attributes() const;
  void verify_in_sight(const Value& value) const;
  void record(Requirement::Relation relation, Size left, Size right, const Message& message);
  void apply_annotation(Type& type);
  void shorten_sizes(Value& value);

  Builder& builder_;
  Operation& operation_;
  std::optional<Type> result_;
  std::vector<Type> declared_results_;
};

}  // namespace hostjit::ir
