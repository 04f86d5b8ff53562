// The body of a program: SSA values, operations and blocks. Only a `Builder` makes one, checking
// each operation as it goes, so a function is valid by construction. Passes make new functions.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hostjit/tensor.hpp"
#include "ir/operations.hpp"
#include "ir/size.hpp"
#include "ir/source.hpp"
#include "ir/type.hpp"
#include "ir/weight.hpp"

namespace hostjit::ir {

struct Block;
struct Declaration;
struct Operation;

// An operand that is written in place: a literal or, for `i64`, any size expression.
using Immediate = std::variant<Size, double, bool>;

struct Value {
  std::uint32_t id = 0;  // below `Function::value_count()`, for tables on the side
  std::string name;      // without the `%`
  Type type;
  // A result has a producer, an argument of a block has only its block, an immediate has neither.
  const Operation* producer = nullptr;
  const Block* block = nullptr;
  int index = 0;  // among the producer's results, or the block's arguments
  std::optional<Immediate> immediate;

  bool is_tensor() const { return type.is_tensor; }
  bool is_parameter() const;
  // What the first block of a `while` sees of a carried value. That block only borrows it.
  bool is_condition_argument() const;
  bool is(Opcode opcode) const;  // whether such an operation produced it
};

using Values = std::vector<const Value*>;

// What a symbol stands for. It is in scope wherever `value` is.
struct Symbol {
  enum class Kind : std::uint8_t { scalar, size, stride };

  Kind kind = Kind::size;
  const Value* value = nullptr;
  int dim = 0;
  // Only the symbols of the signature have names. Such a symbol is `(size - shift) / scale`,
  // rounded down, which matters where the signature only says `2*B + 1`.
  std::string name;
  std::int64_t scale = 1;
  std::int64_t shift = 0;
  // For a size too long to carry around: what it equals, in terms of earlier symbols.
  std::optional<Size> definition;
};

// A fact about sizes that could not be proved, and so is checked when the program runs.
struct Requirement {
  enum class Relation : std::uint8_t { equal, at_most };

  Relation relation;
  Size left;
  Size right;
  std::string message;  // a format, given the values of `left` and `right`
  Location location;

  std::string explain(std::int64_t left_value, std::int64_t right_value) const;
};

// `integer` and `size` attributes hold a `Size`; `integers` and `sizes` a vector of them.
using AttributeValue = std::variant<Size, std::vector<Size>, bool, double, DType, std::string>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

// What the text says of an operation.
//
//   operation     operands                    blocks and their arguments
//   if            condition                   then(), else()
//   for           start, stop, step, carried  body(index, carried)
//   while         carried                     condition(carried), body(carried)
//   alloca_scope                              body()
//   fused                                     body(), which yields the results or what `outs` get
//
// Blocks see the values around them, and always end in a terminator.
struct OperationSpec {
  Opcode opcode = Opcode::yield;
  Values operands = {};
  std::vector<Attribute> attributes = {};
  Values outs = {};  // destinations in place of results
  // For a loop, one for each carried value, or none. Otherwise at most one, for the result.
  std::vector<std::optional<Annotation>> annotations = {};
  std::shared_ptr<const Weight> weight = nullptr;
  Location location = {};
  std::shared_ptr<const Declaration> callee = nullptr;  // of `call` and `launch`

  const OperationInfo& info() const { return ir::info(opcode); }
  Category category() const { return info().category; }

  template <typename T>
  const T* find(std::string_view name) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name == name) {
        return std::get_if<T>(&attribute.value);
      }
    }
    return nullptr;
  }
  template <typename T>
  T get(std::string_view name, T fallback = {}) const {  // NOLINT(performance-*)
    const T* found = find<T>(name);
    return found != nullptr ? *found : fallback;
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback = 0) const;
};

// An operation, with what the builder inferred.
struct Operation : OperationSpec {
  // Operations are numbered in the order of the text, so those inside this one have the ids in
  // (id, end_id).
  std::uint32_t id = 0;
  std::uint32_t end_id = 0;
  const Block* parent = nullptr;
  Values results;
  std::vector<const Block*> blocks;
  // To be checked, in order, before the operation runs.
  std::vector<Requirement> requirements;

  // Element-wise: the dtype that operands are converted to. (`where` keeps its condition.)
  DType operand_dtype = DType::i64;
  // The dimensions that it works along, counted from the front and in increasing order: for
  // reductions, row operations, `concat`, `index_select`, `size` and the views with a `dim`.
  // Empty if the operand has rank 0.
  std::vector<int> dims;
  // A view, `load` or `store`: where it points, in elements from the start of the operand.
  Size offset;
  // `reshape` and `view`: the result's strides follow from the operand's, with no copy. If not,
  // they are symbols bound to the result.
  bool proved_view = true;
  // `viewable`: the shape that it asks about, with -1 worked out.
  std::vector<Size> shape;

  const Value* result() const { return results.front(); }
  // The type of what a computing operation makes, whether it has a result or a destination.
  const Type& made_type() const { return (outs.empty() ? results : outs).front()->type; }
  bool is_loop() const { return opcode == Opcode::for_ || opcode == Opcode::while_; }
  bool contains(const Operation& other) const { return id < other.id && other.id < end_id; }
  // Whether it lies in a `fused`.
  bool is_grouped() const;
  // The operations of a `fused`, its `yield` too; of any other operation, itself.
  std::vector<const Operation*> members() const;
  // A loop's first values for what it carries.
  std::span<const Value* const> initial_values() const;
};

struct Block {
  const Operation* parent = nullptr;  // null for the function's body
  int depth = 0;
  bool unconditional = true;  // it runs exactly once in every call that gets as far
  Values arguments;
  std::vector<const Operation*> operations;

  const Operation& terminator() const { return *operations.back(); }
  // The arguments, less the index of a `for`.
  std::span<const Value* const> carried() const;
  // The block whose end ends this one's allocas: itself, unless it is a branch.
  const Block& stack_scope() const;
};

struct Parameter {
  const Value* value;
  Annotation declared;
  bool inout;
  Location location;
};

class Function {
 public:
  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  const std::string& name() const { return name_; }
  const Block& body() const { return blocks_.front(); }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // As declared, or as inferred where the builder was given none.
  const std::vector<Annotation>& result_types() const { return result_types_; }
  // The checks of the arguments' sizes against the signature.
  const std::vector<Requirement>& requirements() const { return requirements_; }

  // Every operation, nested ones too, by id.
  const std::deque<Operation>& operations() const { return operations_; }
  const std::deque<Value>& values() const { return values_; }
  std::size_t value_count() const { return values_.size(); }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const Symbol& symbol(SymbolId id) const { return symbols_[static_cast<std::size_t>(id)]; }
  // The symbols that are bound to `value`.
  std::span<const SymbolId> symbols_of(const Value& value) const;
  // Whether the arguments alone fix it.
  bool known_at_entry(Size size) const;

  const std::shared_ptr<Container>& container() const { return container_; }
  const std::shared_ptr<const Source>& source() const { return source_; }

  // For messages: `2*B`, `f32[B, 64]`, `%x is f32[B, 64]`.
  std::string to_string(Size size) const;
  std::string to_string(const Type& type) const;
  std::string to_string(const Annotation& annotation) const;
  std::string describe(const Value& value) const;
  // Throws a `ProgramError` that shows the place.
  [[noreturn]] void fail(Location location, std::string_view message) const;

 private:
  friend class Builder;

  std::string name_;
  std::shared_ptr<Container> container_;
  std::shared_ptr<const Source> source_;
  std::deque<Value> values_;
  std::deque<Operation> operations_;
  std::deque<Block> blocks_;
  std::vector<Parameter> parameters_;
  std::vector<Annotation> result_types_;
  std::vector<Requirement> requirements_;
  std::vector<Symbol> symbols_;
  std::vector<std::vector<SymbolId>> symbols_by_value_;
  std::uint32_t next_name_ = 0;
};

// How IR text spells a symbol, given how it spells values: `B`, `%n`, `size(%a, 0)`.
std::string spell(const Symbol& symbol, const std::function<std::string(const Value&)>& name_of);
std::string spell(const Annotation& annotation, const std::function<std::string(Size)>& size_text);

// The requirements to check before anything runs: the signature's, then those of operations that
// every call reaches and that the arguments alone decide. Each is listed once.
std::vector<const Requirement*> entry_requirements(const Function& function);
bool is_checked_at_entry(const Function& function, const Operation& operation,
                         const Requirement& requirement);

// Calls `visit` for each size that the operation's text spells out.
void for_each_written_size(const OperationSpec& operation, const std::function<void(Size)>& visit);

// Whether the elements of its operands can make it fail: a bad index, a zero divisor.
bool may_fail_on_data(const Operation& operation);

}  // namespace hostjit::ir
