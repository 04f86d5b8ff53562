// What a public `Builder` works on: a function under construction, and the handles of its values.
#pragma once

#include <unordered_map>

#include "api/values.hpp"
#include "engine/program_access.hpp"
#include "hostjit/builder.hpp"
#include "ir/builder.hpp"
#include "text/term_parser.hpp"

namespace hostjit {

class Builder::State {
  std::unique_ptr<ir::Builder> owned_;  // null in an edit

 public:
  explicit State(const std::string& name)
      : owned_(std::make_unique<ir::Builder>(name,
                                             std::make_shared<ir::Source>(ir::Source{"@" + name}))),
        builder(*owned_),
        identity_(fresh_number()) {}
  // For an edit of the program with this identity.
  State(ir::Builder& borrowed, std::uint64_t identity) : builder(borrowed), identity_(identity) {}

  bool is_edit() const { return owned_ == nullptr; }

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

  // Gives a value of an edited function the serial that it had before.
  void adopt(const ir::Value* value, std::uint64_t serial) {
    serials_.resize(builder.function().value_count(), no_serial);
    serials_[value->id] = serial;
    ids_[serial] = value->id;
    named_[value->name] = value;
  }

  Value wrap(const ir::Value* value) {
    if (value->id >= serials_.size() || serials_[value->id] == no_serial) {
      adopt(value, fresh_number());
    }
    return ValueAccess::make(identity_, serials_[value->id]);
  }

  Program program_of(std::unique_ptr<ir::Function> function) {
    serials_.resize(function->value_count(), no_serial);
    return ProgramAccess::make(std::make_shared<const ProgramBody>(ProgramBody{
                                   std::move(function), std::move(serials_), std::move(ids_)}),
                               identity_);
  }

  Values wrap(std::span<const ir::Value* const> values) {
    Values wrapped;
    for (const ir::Value* value : values) {
      wrapped.push_back(wrap(value));
    }
    return wrapped;
  }

  const ir::Value& unwrap(Value value) const {
    const auto found = ids_.find(ValueAccess::serial(value, identity_, builder.function()));
    if (found == ids_.end()) {
      fail("this value is defined further down, or has been erased or rolled back");
    }
    return builder.function().values()[found->second];
  }

  ir::Values unwrap(const Operands& operands) {
    ir::Values values;
    for (const Operand& operand : operands) {
      values.push_back(std::visit([&](auto each) { return operand_value(each); }, operand));
    }
    return values;
  }

  // The latest value of that name, or null.
  const ir::Value* named(const std::string& name) const {
    const auto found = named_.find(name);
    return found != named_.end() ? found->second : nullptr;
  }

  // Has `read` take all of `text`.
  void parse(std::string_view text,
             const std::function<void(text::Lexer&, text::TermParser&)>& read) {
    const ir::Source source{builder.function().source()->name, std::string(text)};
    text::Lexer lexer(source);
    text::TermParser terms(lexer, builder, [&](std::string_view name) {
      const ir::Value* found = named(std::string(name));
      return found != nullptr && builder.is_visible(*found) ? found : nullptr;
    });
    read(lexer, terms);
    lexer.expect(text::Token::Kind::end, "nothing more");
  }

  ir::Annotation parse_type(std::string_view text) {
    ir::Annotation type;
    parse(text, [&](text::Lexer&, text::TermParser& terms) { type = terms.type(); });
    return type;
  }

  void parse_attributes(std::string_view attributes, ir::OperationSpec& spec) {
    parse(attributes, [&](text::Lexer& lexer, text::TermParser& terms) {
      for (bool more = lexer.peek().kind != text::Token::Kind::end; more;
           more = lexer.accept(",")) {
        terms.attribute(spec);
      }
    });
  }

  Values add_external(ir::Opcode opcode, std::string_view declaration, const Operands& operands,
                      std::string_view attributes);

  const ir::Operation& add(std::string_view name, const Operands& operands,
                           std::string_view attributes, std::string_view type,
                           std::size_t results) {
    builder.end_signature();
    const std::optional<ir::Opcode> opcode = ir::opcode_named(name);
    if (!opcode) {
      fail("there is no operation '" + std::string(name) + "'");
    }
    ir::OperationSpec spec{*opcode, unwrap(operands)};
    parse_attributes(attributes, spec);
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
      if (opcode == ir::Opcode::stream_for) {
        spec = {ir::Opcode::for_, spec.operands, {{"streams", true}}};
      }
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

  ir::Builder& builder;
  int open_blocks = 0;
  bool failed = false;

 private:
  const ir::Value* operand_value(Value value) const { return &unwrap(value); }
  const ir::Value* operand_value(std::int64_t value) { return builder.immediate(ir::Size(value)); }
  const ir::Value* operand_value(double value) { return builder.immediate(value); }
  const ir::Value* operand_value(bool value) { return builder.immediate(value); }

  static constexpr std::uint64_t no_serial = UINT64_MAX;

  std::uint64_t identity_;
  std::vector<std::uint64_t> serials_;                    // by id
  std::unordered_map<std::uint64_t, std::uint32_t> ids_;  // by serial
  std::unordered_map<std::string, const ir::Value*> named_;
};

}  // namespace hostjit
