#include "text/declaration_parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "text/term_parser.hpp"

namespace hostjit::text {
namespace {

using Kind = Token::Kind;

class DeclarationParser {
 public:
  DeclarationParser(Lexer& lexer, const Token& name, std::shared_ptr<const ir::Source> source)
      : lexer_(lexer),
        location_(name.location),
        builder_(std::string(name.text), std::move(source)),
        terms_(lexer, builder_, [this](std::string_view value) {
          const auto found = parameters_.find(value);
          return found != parameters_.end() ? found->second : nullptr;
        }) {}

  ir::Declaration parse() {
    ir::Declaration declaration;
    lexer_.expect("(");
    terms_.list(")", [&] { parameter(); });
    builder_.end_signature();
    if (lexer_.accept("->")) {
      const auto add_result = [&] { declaration.results.push_back(result()); };
      lexer_.accept("(") ? terms_.list(")", add_result) : add_result();
    }
    while (lexer_.peek().is("pure") || lexer_.peek().is("strided")) {
      (lexer_.take().is("pure") ? declaration.pure : declaration.strided) = true;
    }
    declaration.signature = builder_.finish({}, std::nullopt, location_);
    if (declaration.pure && std::ranges::any_of(declaration.parameters(), &ir::Parameter::inout)) {
      lexer_.fail(location_, "a pure function cannot have an inout parameter");
    }
    return declaration;
  }

 private:
  void parameter() {
    const bool inout = lexer_.accept("inout");
    const Token name = lexer_.expect(Kind::value, "a name, such as %x");
    lexer_.expect(":");
    const ir::Value* value =
        builder_.add_parameter(std::string(name.text), terms_.type(), inout, name.location);
    if (!parameters_.emplace(name.text, value).second) {
      lexer_.fail(name.location, fmt::format("%{} is already defined", name.text));
    }
  }

  ir::Declaration::Result result() {
    const ir::Location location = lexer_.peek().location;
    if (lexer_.peek().kind == Kind::value) {
      const ir::Value& parameter = *terms_.value();
      if (!parameter.is_tensor()) {
        lexer_.fail(location, "only a tensor can be both an argument and a result");
      }
      return {ir::Annotation::of(parameter.type), static_cast<std::size_t>(parameter.index)};
    }
    ir::Annotation type = terms_.type();
    if (std::ranges::any_of(type.shape, [](const auto& size) { return !size; })) {
      lexer_.fail(location,
                  "the sizes of this result must follow from the arguments, but one is '?'");
    }
    return {std::move(type), std::nullopt};
  }

  Lexer& lexer_;
  ir::Location location_;
  ir::Builder builder_;
  std::map<std::string_view, const ir::Value*> parameters_;
  TermParser terms_;
};

}  // namespace

std::shared_ptr<const ir::Declaration> parse_declaration(Lexer& lexer,
                                                         std::shared_ptr<const ir::Source> source) {
  const Token name = lexer.expect(Kind::function, "a name, such as @f");
  return std::make_shared<const ir::Declaration>(
      DeclarationParser(lexer, name, std::move(source)).parse());
}

}  // namespace hostjit::text
