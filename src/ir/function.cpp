#include "ir/function.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "hostjit/error.hpp"
#include "ir/groups.hpp"

namespace hostjit::ir {

bool Value::is_parameter() const {
  return producer == nullptr && block != nullptr && block->parent == nullptr;
}

bool Value::is_condition_argument() const {
  const Operation* loop = producer == nullptr && block != nullptr ? block->parent : nullptr;
  return loop != nullptr && loop->opcode == Opcode::while_ && loop->blocks.front() == block;
}

bool Value::is(Opcode opcode) const { return producer != nullptr && producer->opcode == opcode; }

std::string Requirement::explain(std::int64_t left_value, std::int64_t right_value) const {
  return fmt::format(fmt::runtime(message), left_value, right_value);
}

std::int64_t OperationSpec::integer(std::string_view name, std::int64_t fallback) const {
  return get<Size>(name, fallback).constant().value_or(fallback);
}

bool Operation::is_grouped() const {
  return parent->parent != nullptr && is_group(parent->parent->opcode);
}

std::vector<const Operation*> Operation::members() const {
  return is_group(opcode) ? blocks.front()->operations : std::vector{this};
}

std::span<const Value* const> Operation::initial_values() const {
  return std::span(operands).subspan(opcode == Opcode::for_ ? 3 : 0);
}

std::span<const Value* const> Block::carried() const {
  return std::span(arguments).subspan(parent != nullptr && parent->opcode == Opcode::for_ ? 1 : 0);
}

const Block& Block::stack_scope() const {
  return parent != nullptr && parent->opcode == Opcode::if_ ? parent->parent->stack_scope() : *this;
}

std::span<const SymbolId> Function::symbols_of(const Value& value) const {
  return symbols_by_value_[value.id];
}

bool Function::known_at_entry(Size size) const {
  return std::ranges::all_of(size.symbols(),
                             [&](SymbolId id) { return symbol(id).value->is_parameter(); });
}

std::string Function::to_string(Size size) const {
  return ir::to_string(size, [&](SymbolId id) {
    return spell(symbol(id), [](const Value& value) { return value.name; });
  });
}

std::string Function::to_string(const Type& type) const { return to_string(Annotation::of(type)); }

std::string Function::to_string(const Annotation& annotation) const {
  return spell(annotation, [&](Size size) { return to_string(size); });
}

std::string Function::describe(const Value& value) const {
  if (!value.immediate) {
    return fmt::format("%{} is {}", value.name, to_string(value.type));
  }
  const auto* size = std::get_if<Size>(&*value.immediate);
  const auto* real = std::get_if<double>(&*value.immediate);
  const std::string text = size != nullptr   ? to_string(*size)
                           : real != nullptr ? fmt::format("{:#}", *real)
                                             : fmt::to_string(std::get<bool>(*value.immediate));
  return fmt::format("{} is {}", text, name_of(value.type.dtype));
}

void Function::fail(Location location, std::string_view message) const {
  throw ProgramError(source_->render(location, message));
}

std::string spell(const Symbol& symbol, const std::function<std::string(const Value&)>& name_of) {
  if (!symbol.name.empty()) {
    return symbol.name;
  }
  if (symbol.kind == Symbol::Kind::scalar) {
    return "%" + name_of(*symbol.value);
  }
  return fmt::format("{}(%{}, {})", symbol.kind == Symbol::Kind::size ? "size" : "stride",
                     name_of(*symbol.value), symbol.dim);
}

std::string spell(const Annotation& annotation, const std::function<std::string(Size)>& size_text) {
  if (!annotation.is_tensor) {
    return std::string(name_of(annotation.dtype));
  }
  std::vector<std::string> sizes;
  sizes.reserve(annotation.shape.size());
  for (const std::optional<Size>& size : annotation.shape) {
    sizes.push_back(size ? size_text(*size) : "?");
  }
  return fmt::format("{}[{}]", name_of(annotation.dtype), fmt::join(sizes, ", "));
}

std::vector<const Requirement*> entry_requirements(const Function& function) {
  using Key = std::pair<const SizeNode*, std::int64_t>;
  const auto key = [](Size size) { return Key(size.node(), size.constant().value_or(0)); };
  std::set<std::tuple<Requirement::Relation, Key, Key>> seen;
  std::vector<const Requirement*> found;
  for (const Requirement& requirement : function.requirements()) {
    found.push_back(&requirement);
  }
  for (const Operation& operation : function.operations()) {
    for (const Requirement& each : operation.requirements) {
      if (is_checked_at_entry(function, operation, each) &&
          seen.emplace(each.relation, key(each.left), key(each.right)).second) {
        found.push_back(&each);
      }
    }
  }
  return found;
}

bool is_checked_at_entry(const Function& function, const Operation& operation,
                         const Requirement& requirement) {
  return operation.parent->unconditional && function.known_at_entry(requirement.left) &&
         function.known_at_entry(requirement.right);
}

void for_each_written_size(const OperationSpec& operation, const std::function<void(Size)>& visit) {
  for (const Value* operand : operation.operands) {
    if (operand->immediate && std::holds_alternative<Size>(*operand->immediate)) {
      visit(std::get<Size>(*operand->immediate));
    }
  }
  for (const Attribute& attribute : operation.attributes) {
    if (const auto* size = std::get_if<Size>(&attribute.value)) {
      visit(*size);
    } else if (const auto* sizes = std::get_if<std::vector<Size>>(&attribute.value)) {
      std::ranges::for_each(*sizes, visit);
    }
  }
  for (const std::optional<Annotation>& annotation : operation.annotations) {
    if (!annotation) {
      continue;
    }
    for (const std::optional<Size>& size : annotation->shape) {
      if (size) {
        visit(*size);
      }
    }
  }
}

bool may_fail_on_data(const Operation& operation) {
  if (operation.info().traits.checks_divisors) {
    const std::optional<Immediate>& divisor = operation.operands[1]->immediate;
    const Size* size = divisor ? std::get_if<Size>(&*divisor) : nullptr;
    // A multiple of 256 may wrap to zero in a narrow dtype.
    const bool safe = size != nullptr && size->constant().value_or(0) % 256 != 0;
    return !is_float(operation.operand_dtype) && !safe;
  }
  return operation.info().traits.checks_indices;
}

}  // namespace hostjit::ir
