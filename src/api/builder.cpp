#include "hostjit/builder.hpp"

#include <atomic>
#include <unordered_map>

#include "api/program_access.hpp"
#include "hostjit/error.hpp"
#include "ir/builder.hpp"
#include "text/term_parser.hpp"

namespace hostjit {
namespace {

std::uint64_t new_body_number() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

}  // namespace

class Builder::State {
 public:
  explicit State(const std::string& name)
      : builder(name, std::make_shared<ir::Source>(ir::Source{"@" + name})) {}

  [[noreturn]] void fail(std::string_view message) const { builder.function().fail({}, message); }

  // A fault can leave an operation half made, so nothing may follow one.
  template <typename Work>
  auto guarded(const Work& work) {
    try {
      return work();
    } catch (...) {
      failed = true;
      throw;
    }
  }

  Value wrap(const ir::Value* value) {
    named_[value->name] = value;
    return {number_, value->id};
  }

  Values wrap(std::span<const ir::Value* const> values) {
    Values wrapped;
    for (const ir::Value* value : values) {
      wrapped.push_back(wrap(value));
    }
    return wrapped;
  }

  const ir::Value& unwrap(Value value) const {
    if (value.body_ != number_) {
      fail("this value belongs to another program");
    }
    return builder.function().values()[value.index_];
  }

  ir::Values unwrap(const Operands& operands) {
    ir::Values values;
    for (const Operand& operand : operands) {
      values.push_back(std::visit([&](auto each) { return operand_value(each); }, operand));
    }
    return values;
  }

  bool is_named(const std::string& name) const { return named_.contains(name); }

  // Has `read` take all of `text`.
  void parse(std::string_view text,
             const std::function<void(text::Lexer&, text::TermParser&)>& read) {
    const ir::Source source{builder.function().source()->name, std::string(text)};
    text::Lexer lexer(source);
    text::TermParser terms(lexer, builder, [&](std::string_view name) {
      const auto found = named_.find(std::string(name));
      return found != named_.end() && builder.is_visible(*found->second) ? found->second : nullptr;
    });
    read(lexer, terms);
    lexer.expect(text::Token::Kind::end, "nothing more");
  }

  ir::Annotation parse_type(std::string_view text) {
    ir::Annotation type;
    parse(text, [&](text::Lexer&, text::TermParser& terms) { type = terms.type(); });
    return type;
  }

  const ir::Operation& add(std::string_view name, const Operands& operands,
                           std::string_view attributes, std::string_view type,
                           std::size_t results) {
    builder.end_signature();
    const std::optional<ir::Opcode> opcode = ir::opcode_named(name);
    if (!opcode) {
      fail("there is no operation '" + std::string(name) + "'");
    }
    ir::OperationSpec spec{*opcode, unwrap(operands)};
    parse(attributes, [&](text::Lexer& lexer, text::TermParser& terms) {
      for (bool more = lexer.peek().kind != text::Token::Kind::end; more;
           more = lexer.accept(",")) {
        terms.attribute(spec);
      }
    });
    if (!type.empty()) {
      spec.annotations = {parse_type(type)};
    }
    const ir::Operation& operation = builder.add(std::move(spec));
    if (operation.results.size() != results) {
      fail("this " + std::string(name) +
           (results == 0 ? " has a result: use add" : " has no result: use add_effect"));
    }
    return operation;
  }

  using BlockBody = std::function<Operands(const Values& arguments)>;

  Values add_region(ir::Opcode opcode, const Operands& operands,
                    const std::vector<BlockBody>& blocks,
                    const std::vector<std::string>& types = {}) {
    return guarded([&] {
      builder.end_signature();
      ir::OperationSpec spec{opcode, unwrap(operands)};
      for (const std::string& type : types) {
        spec.annotations.emplace_back(parse_type(type));
      }
      if (!types.empty() &&
          types.size() + (opcode == ir::Opcode::for_ ? 3 : 0) != operands.size()) {
        fail("a loop needs a type for each carried value, or none");
      }
      builder.begin(std::move(spec));
      for (const BlockBody& block : blocks) {
        ++open_blocks;
        const Operands yielded = block(wrap(builder.begin_block().arguments));
        --open_blocks;
        if (failed) {
          fail("an operation in this block was refused");
        }
        builder.end_block(unwrap(yielded));
      }
      return wrap(builder.end().results);
    });
  }

  ir::Builder builder;
  int open_blocks = 0;
  bool failed = false;

 private:
  const ir::Value* operand_value(Value value) const { return &unwrap(value); }
  const ir::Value* operand_value(std::int64_t value) { return builder.immediate(ir::Size(value)); }
  const ir::Value* operand_value(double value) { return builder.immediate(value); }
  const ir::Value* operand_value(bool value) { return builder.immediate(value); }

  std::uint64_t number_ = new_body_number();
  std::unordered_map<std::string, const ir::Value*> named_;
};

Builder::Builder(const std::string& function_name)
    : state_(std::make_unique<State>(function_name)) {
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
      self.is_named(name)) {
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
                               .weight = std::make_shared<ir::Weight>(ir::Weight{tensor.clone()})})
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

std::string Builder::name(Value value) const { return "%" + state().unwrap(value).name; }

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
  if (self.open_blocks > 0) {
    self.fail("the function cannot end inside a block");
  }
  Program program = self.guarded(
      [&] { return ProgramAccess::make(self.builder.finish(self.unwrap(results), std::nullopt)); });
  state_.reset();
  return program;
}

}  // namespace hostjit
