// The builder's `call` and `launch`.
#include <algorithm>

#include "api/builder_state.hpp"
#include "text/declaration_parser.hpp"

namespace hostjit {
namespace {

// A function has one declaration for each name, which its operations share.
std::shared_ptr<const ir::Declaration> declare(const ir::Function& function,
                                               std::string_view text) {
  const auto source =
      std::make_shared<const ir::Source>(ir::Source{function.source()->name, std::string(text)});
  text::Lexer lexer(*source);
  lexer.accept("extern");
  std::shared_ptr<const ir::Declaration> declaration = text::parse_declaration(lexer, source);
  lexer.expect(text::Token::Kind::end, "nothing more");
  const auto& operations = function.operations();
  const auto earlier = std::find_if(operations.rbegin(), operations.rend(), [&](const auto& each) {
    return each.callee != nullptr && each.callee->name() == declaration->name();
  });
  if (earlier == operations.rend()) {
    return declaration;
  }
  require_same(function, {}, *earlier->callee, *declaration);
  return earlier->callee;
}

}  // namespace

Builder::Values Builder::State::add_external(ir::Opcode opcode, std::string_view declaration,
                                             const Operands& operands,
                                             std::string_view attributes) {
  return guarded([&] {
    builder.end_signature();
    ir::OperationSpec spec{opcode, unwrap(operands)};
    spec.callee = declare(builder.function(), declaration);
    parse_attributes(attributes, spec);
    return wrap(builder.add(std::move(spec)).results);
  });
}

Builder::Values Builder::add_call(std::string_view declaration, const Operands& operands,
                                  std::string_view attributes) {
  return state().add_external(ir::Opcode::call, declaration, operands, attributes);
}

Builder::Values Builder::add_launch(std::string_view declaration, const Operands& operands,
                                    std::string_view attributes) {
  return state().add_external(ir::Opcode::launch, declaration, operands, attributes);
}

}  // namespace hostjit
