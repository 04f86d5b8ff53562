#include "api/values.hpp"

#include <fmt/format.h>

#include "hostjit/edit.hpp"
#include "text/printer.hpp"

namespace hostjit {
namespace {

Value handle_of(const Program& program, const ir::Value& value) {
  return ValueAccess::make(ProgramAccess::identity(program),
                           serial_of(*ProgramAccess::shared_body(program), value));
}

void add_handles(const Program& program, const ir::Values& values, std::vector<Value>& handles) {
  for (const ir::Value* value : values) {
    if (!value->immediate) {
      handles.push_back(handle_of(program, *value));
    }
  }
}

Statement statement_of(const Program& program, const ir::Operation& operation) {
  Statement statement{.operation = std::string(operation.info().name),
                      .depth = operation.parent->depth};
  if (operation.info().infer != nullptr && operation.weight == nullptr) {
    statement.text = text::print(ProgramAccess::body(program), operation);
  }
  add_handles(program, operation.operands, statement.operands);
  add_handles(program, operation.outs, statement.operands);
  add_handles(program, operation.results, statement.results);
  for (const ir::Block* block : operation.blocks) {
    add_handles(program, block->arguments, statement.arguments);
  }
  return statement;
}

}  // namespace

std::uint64_t ValueAccess::serial(Value value, std::uint64_t identity,
                                  const ir::Function& function) {
  if (value.program_ != identity) {
    function.fail({}, "this value belongs to another program");
  }
  return value.serial_;
}

std::uint64_t serial_of(const ProgramBody& body, const ir::Value& value) {
  return body.serials.empty() ? value.id : body.serials[value.id];
}

const ir::Value& resolve(const Program& program, Value value) {
  const ProgramBody& body = *ProgramAccess::shared_body(program);
  const ir::Function& function = *body.function;
  const std::uint64_t serial =
      ValueAccess::serial(value, ProgramAccess::identity(program), function);
  if (body.serials.empty() && serial < function.value_count()) {
    return function.values()[serial];
  }
  const auto found = body.ids.find(serial);
  if (found == body.ids.end()) {
    function.fail({}, "this value has been erased or rolled back");
  }
  return function.values()[found->second];
}

std::vector<bool> marks_of(const Program& program, std::span<const Value> values) {
  std::vector<bool> marks(ProgramAccess::body(program).value_count());
  for (const Value value : values) {
    marks[resolve(program, value).id] = true;
  }
  return marks;
}

void for_each_written_symbol(const ir::Function& function, const ir::Operation& operation,
                             const std::function<void(const ir::Symbol&)>& visit) {
  for_each_written_size(operation, [&](ir::Size size) {
    for (const ir::SymbolId id : size.symbols()) {
      visit(function.symbol(id));
    }
  });
}

void for_each_use(const ir::Function& function, const ir::Operation& operation,
                  const std::function<void(const ir::Value&)>& visit) {
  for (const ir::Values* values : {&operation.operands, &operation.outs}) {
    for (const ir::Value* value : *values) {
      if (!value->immediate) {
        visit(*value);
      }
    }
  }
  for_each_written_symbol(function, operation, [&](const ir::Symbol& symbol) {
    if (symbol.name.empty()) {
      visit(*symbol.value);
    }
  });
}

std::vector<Statement> statements(const Program& program) {
  const ir::Function& function = ProgramAccess::body(program);
  std::vector<Statement> all;
  all.reserve(function.operations().size());
  for (const ir::Operation& operation : function.operations()) {
    all.push_back(statement_of(program, operation));
  }
  return all;
}

Value value_named(const Program& program, std::string_view name) {
  const ir::Function& function = ProgramAccess::body(program);
  name.remove_prefix(name.starts_with('%') ? 1 : 0);
  for (const ir::Value& value : function.values()) {
    if (!value.immediate && value.name == name) {
      return handle_of(program, value);
    }
  }
  function.fail({}, fmt::format("there is no value %{}", name));
}

std::string name_of(const Program& program, Value value) {
  return "%" + resolve(program, value).name;
}

std::string type_of(const Program& program, Value value) {
  return ProgramAccess::body(program).to_string(resolve(program, value).type);
}

Program copy_of(const Program& program, std::map<Value, Value>& new_values) {
  Program copy = program;
  if (!program.empty()) {
    for (const ir::Value& value : ProgramAccess::body(program).values()) {
      if (!value.immediate) {
        new_values.insert_or_assign(new_values.end(), handle_of(program, value),
                                    handle_of(copy, value));
      }
    }
  }
  return copy;
}

}  // namespace hostjit
