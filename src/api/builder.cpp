#include "hostjit/builder.hpp"

#include <cctype>

#include "api/builder_state.hpp"
#include "hostjit/error.hpp"

namespace hostjit {

Builder::Builder(const std::string& function_name)
    : state_(std::make_shared<State>(function_name)) {
  if (!text::is_name(function_name)) {
    throw ProgramError("a function's name has only letters, digits, '_' and '.'");
  }
}

Builder::Builder(Builder&& other) noexcept = default;

Builder& Builder::operator=(Builder&& other) noexcept = default;

Builder::~Builder() = default;

Builder::State& Builder::state() const {
  if (state_ == nullptr || state_->failed) {
    throw ProgramError(
        "this builder has finished, has been moved from, or has refused an operation");
  }
  return *state_;
}

Value Builder::parameter(std::string name, std::string_view type, bool inout) {
  State& self = state();
  // Numbers are the names of results.
  if (!text::is_name(name) || std::isdigit(static_cast<unsigned char>(name.front())) != 0 ||
      self.named(name) != nullptr) {
    self.fail(
        "a parameter needs a name of its own, of letters, digits, '_' and '.', that starts with no "
        "digit");
  }
  return self.guarded([&] {
    return self.wrap(self.builder.add_parameter(std::move(name), self.parse_type(type), inout, {}));
  });
}

Value Builder::constant(const Tensor& tensor) {
  State& self = state();
  return self.guarded([&] {
    return self.wrap(self.builder
                         .add({.opcode = ir::Opcode::constant,
                               .weight = std::make_shared<ir::Weight>(tensor.clone())})
                         .result());
  });
}

Value Builder::add(std::string_view operation, const Operands& operands,
                   std::string_view attributes, std::string_view type) {
  State& self = state();
  return self.guarded(
      [&] { return self.wrap(self.add(operation, operands, attributes, type, 1).result()); });
}

void Builder::add_effect(std::string_view operation, const Operands& operands,
                         std::string_view attributes) {
  State& self = state();
  self.guarded([&] { self.add(operation, operands, attributes, {}, 0); });
}

std::string Builder::name(Value value) const {
  const ir::Value& found = state().unwrap(value);
  if (state().named(found.name) != &found) {
    state().fail("the name %" + found.name + " does not stand for this value here");
  }
  return "%" + found.name;
}

std::string Builder::type(Value value) const {
  return state().builder.function().to_string(state().unwrap(value).type);
}

Builder::Values Builder::add_if(const Operand& condition,
                                const std::function<Operands()>& then_block,
                                const std::function<Operands()>& else_block) {
  return state().add_region(
      ir::Opcode::if_, {condition},
      {[&](const Values&) { return then_block(); }, [&](const Values&) { return else_block(); }});
}

Builder::Values Builder::add_for(
    const Operand& start, const Operand& stop, const Operand& step, const Operands& initial,
    const std::function<Operands(Value index, const Values& carried)>& body,
    const std::vector<std::string>& types) {
  Operands operands{start, stop, step};
  operands.insert(operands.end(), initial.begin(), initial.end());
  return state().add_region(ir::Opcode::for_, operands, {[&](const Values& arguments) {
                              return body(arguments.front(),
                                          {arguments.begin() + 1, arguments.end()});
                            }},
                            types);
}

void Builder::add_stream_for(const Operand& start, const Operand& stop, const Operand& step,
                             const std::function<void(Value index)>& body) {
  state().add_region(ir::Opcode::stream_for, {start, stop, step}, {[&](const Values& arguments) {
                       body(arguments.front());
                       return Operands();
                     }});
}

Builder::Values Builder::add_while(const Operands& initial,
                                   const std::function<Operand(const Values& carried)>& condition,
                                   const std::function<Operands(const Values& carried)>& body,
                                   const std::vector<std::string>& types) {
  return state().add_region(
      ir::Opcode::while_, initial,
      {[&](const Values& carried) { return Operands{condition(carried)}; }, body}, types);
}

Builder::Values Builder::add_alloca_scope(const std::function<Operands()>& body) {
  return state().add_region(ir::Opcode::alloca_scope, {}, {[&](const Values&) { return body(); }});
}

Program Builder::finish(const Operands& results) {
  State& self = state();
  if (self.is_edit()) {
    self.fail("an edit ends when its callback returns, not with finish");
  }
  if (self.open_blocks > 0) {
    self.fail("the function cannot end inside a block");
  }
  Program program = self.guarded(
      [&] { return self.program_of(self.builder.finish(self.unwrap(results), std::nullopt)); });
  state_.reset();
  return program;
}

}  // namespace hostjit
