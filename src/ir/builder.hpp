// Makes a function, inferring and verifying each operation as it is added. Every fault is a
// `ProgramError` at the operation's place.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::ir {

// How deep loops, branches and scopes may nest.
inline constexpr int max_nesting = 64;

class Builder {
 public:
  Builder(std::string name, std::shared_ptr<const Source> source,
          std::shared_ptr<Container> container = std::make_shared<Container>());
  // Starts a function with the name, source, container and name counter of `model`.
  explicit Builder(const Function& model);

  const Function& function() const { return *function_; }

  // The signature. A named symbol is made on first mention; `end_signature` binds each to a size.
  Size named_symbol(const std::string& name);
  const Value* add_parameter(std::string name, Annotation declared, bool inout, Location location);
  void end_signature();
  bool in_signature() const { return in_signature_; }
  std::optional<Size> find_symbol(std::string_view name) const;

  // Whether the next operation may use it.
  bool is_visible(const Value& value) const;
  const Value* immediate(Immediate value);
  // An `i64` scalar as a size.
  Size as_size(const Value& value, Location location = {});

  // Adds an operation without blocks. An empty name gets a number.
  const Operation& add(OperationSpec spec, std::string result_name = {});

  // An operation with blocks: `begin`; then for each block `begin_block`, its operations and
  // `end_block`; then `end`.
  void begin(OperationSpec spec);
  const Block& begin_block(const std::vector<std::string>& argument_names = {});
  void end_block(Values operands, Location location = {});
  const Operation& end(const std::vector<std::string>& result_names = {});

  // Adds the `return`. `declared` are the result types of the signature.
  std::unique_ptr<Function> finish(Values results, std::optional<std::vector<Annotation>> declared,
                                   Location location = {});

  // Runs `work`, and gives a fault in its arithmetic on sizes this place.
  template <typename Work>
  auto located(Location location, const Work& work) const {
    try {
      return work();
    } catch (const SizeError& error) {
      function_->fail(location, error.what());
    }
  }

 private:
  friend class Inference;

  Operation& append(OperationSpec spec);
  Value& new_value(std::string name, Type type);
  Value& new_result(Operation& operation, std::string name, Type type);
  Size new_symbol(Symbol symbol);
  void bind_strides(Value& value);
  void bind_named_symbols(bool scaled);
  void require_declared_size(const Parameter& parameter, int dim, Size declared);
  void give_declared_type(Value& value, const Annotation& declared);
  void give_joined_type(Value& value, const Type& left, const Type& right);

  std::unique_ptr<Function> function_;
  std::vector<Block*> open_blocks_;
  std::vector<Operation*> open_operations_;
  std::map<std::string, Size, std::less<>> named_symbols_;
  bool in_signature_ = true;
};

}  // namespace hostjit::ir
