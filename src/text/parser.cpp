#include "text/parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "hostjit/error.hpp"
#include "ir/groups.hpp"
#include "text/declaration_parser.hpp"
#include "text/term_parser.hpp"
#include "text/weights.hpp"

namespace hostjit::text {
namespace {

using ir::Opcode;
using Kind = Token::Kind;
using Names = std::vector<Token>;
using Declarations = std::map<std::string, std::shared_ptr<const ir::Declaration>, std::less<>>;

std::vector<std::string> spellings(const Names& names) {
  std::vector<std::string> result;
  result.reserve(names.size());
  for (const Token& name : names) {
    result.emplace_back(name.text);
  }
  return result;
}

bool has_floats(const ir::Operation& operation) {
  const auto is_real = [](const ir::Value* value) { return is_float(value->type.dtype); };
  return std::ranges::any_of(operation.operands, is_real) ||
         std::ranges::any_of(operation.results, is_real) ||
         std::ranges::any_of(operation.outs, is_real);
}

class FunctionParser {
 public:
  FunctionParser(Lexer& lexer, WeightFinder& weights, const Declarations& declarations,
                 std::string name, std::shared_ptr<const ir::Source> source, bool is_printed)
      : is_printed_(is_printed),
        lexer_(lexer),
        weights_(weights),
        declarations_(declarations),
        builder_(std::move(name), std::move(source)),
        terms_(lexer, builder_, [this](std::string_view value) { return find(value); }) {}

  std::unique_ptr<ir::Function> parse() {
    lexer_.expect("(");
    terms_.list(")", [&] { parameter(); });
    builder_.end_signature();
    std::optional<std::vector<ir::Annotation>> result_types;
    if (lexer_.accept("->")) {
      result_types.emplace();
      if (lexer_.accept("(")) {
        terms_.list(")", [&] { result_types->push_back(terms_.type()); });
      } else {
        result_types->push_back(terms_.type());
      }
    }
    auto [results, location] = statements("return");
    return builder_.finish(std::move(results), std::move(result_types), location);
  }

 private:
  struct Ending {
    ir::Values operands;
    ir::Location location;
  };

  const ir::Value* find(std::string_view name) const {
    const auto found = in_sight_.find(name);
    return found != in_sight_.end() ? found->second : nullptr;
  }

  void define(const Names& names, const ir::Values& values) {
    for (std::size_t position = 0; position < names.size(); ++position) {
      const Token& name = names[position];
      if (!in_sight_.emplace(name.text, values[position]).second) {
        lexer_.fail(name.location, fmt::format("%{} is already defined", name.text));
      }
      defined_.push_back(name.text);
    }
  }

  Token new_name() { return lexer_.expect(Kind::value, "a name, such as %x"); }

  void parameter() {
    const bool inout = lexer_.accept("inout");
    const Token name = new_name();
    lexer_.expect(":");
    define({name},
           {builder_.add_parameter(std::string(name.text), terms_.type(), inout, name.location)});
  }

  // From `{` to `}`. A terminator without operands may be left out.
  Ending statements(std::string_view terminator) {
    lexer_.expect("{");
    while (!lexer_.peek().is("}") && !lexer_.peek().is(terminator)) {
      statement(terminator);
    }
    Ending ending{{}, lexer_.peek().location};
    if (lexer_.accept(terminator) && !lexer_.peek().is("}")) {
      do {
        ending.operands.push_back(terms_.operand());
      } while (lexer_.accept(","));
    }
    lexer_.expect("}");
    return ending;
  }

  void block(const Names& arguments = {}, std::string_view terminator = "yield") {
    const std::size_t outer = defined_.size();
    define(arguments, builder_.begin_block(spellings(arguments)).arguments);
    auto [operands, location] = statements(terminator);
    builder_.end_block(std::move(operands), location);
    for (; defined_.size() > outer; defined_.pop_back()) {
      in_sight_.erase(defined_.back());
    }
  }

  void statement(std::string_view terminator) {
    Names results;
    if (lexer_.peek().kind == Kind::value) {
      do {
        results.push_back(new_name());
      } while (lexer_.accept(","));
      lexer_.expect("=");
    }
    const Token word = lexer_.expect(Kind::word, "an operation");
    const std::optional<Opcode> opcode = ir::opcode_named(word.text);
    if (!opcode) {
      lexer_.fail(word.location, fmt::format("there is no operation '{}'", word.text));
    }
    ir::OperationSpec spec{.opcode = *opcode, .location = word.location};
    if (spec.category() == ir::Category::terminator) {
      lexer_.fail(word.location,
                  fmt::format("this block ends with {}, not {}", terminator, word.text));
    }
    const ir::Operation& operation = spec.category() == ir::Category::region
                                         ? region(std::move(spec), results)
                                         : plain(std::move(spec), results);
    // A loop may be there for its writes alone.
    if (operation.results.size() != results.size() && !(operation.is_loop() && results.empty())) {
      lexer_.fail(
          word.location,
          fmt::format("this {} has {} result{}, but {} named", word.text, operation.results.size(),
                      operation.results.size() == 1 ? "" : "s",
                      results.size() == 1 ? "1 is" : fmt::format("{} are", results.size())));
    }
    define(results, operation.results);
  }

  const ir::Operation& plain(ir::OperationSpec spec, const Names& results) {
    std::optional<InlineValues> values;
    std::optional<ir::Location> fraction;
    if (spec.opcode == Opcode::call || spec.opcode == Opcode::launch) {
      spec.callee = callee();
    }
    lexer_.expect("(");
    terms_.list(")", [&] {
      if (spec.opcode == Opcode::constant && lexer_.accept("values")) {
        lexer_.expect("=");
        InlineValues& read = values.emplace();
        read.shape = terms_.numbers(read.numbers);
      } else if (terms_.at_attribute() || !spec.attributes.empty() || !spec.outs.empty()) {
        terms_.attribute(spec);
      } else {
        spec.operands.push_back(terms_.operand());
        const bool is_element = spec.category() == ir::Category::elementwise ||
                                spec.opcode == Opcode::full ||
                                (spec.opcode == Opcode::store && spec.operands.size() == 2);
        fraction = is_element && terms_.fraction() ? terms_.fraction() : fraction;
      }
    });
    if (lexer_.accept(":")) {
      spec.annotations = {terms_.type()};
    }
    if (spec.opcode == Opcode::constant) {
      try {
        find_weight(spec, values);
      } catch (const Error& error) {
        lexer_.fail(spec.location, error.what());
      }
    }
    if (spec.callee != nullptr) {
      builder_.begin(std::move(spec));
      return builder_.end(spellings(results));
    }
    const ir::Operation& operation =
        builder_.add(std::move(spec), results.empty() ? "" : std::string(results.front().text));
    if (fraction && !is_printed_ && has_floats(operation)) {
      terms_.refuse_fraction(*fraction);
    }
    return operation;
  }

  std::shared_ptr<const ir::Declaration> callee() {
    const Token name = lexer_.expect(Kind::function, "the name of an extern, such as @f");
    const auto found = declarations_.find(name.text);
    if (found == declarations_.end()) {
      lexer_.fail(name.location, fmt::format("no `extern @{}(…)` stands above this", name.text));
    }
    return found->second;
  }

  void find_weight(ir::OperationSpec& spec, const std::optional<InlineValues>& values) {
    if (values) {
      if (spec.annotations.empty()) {
        throw ProgramError("a constant with values= needs a type, such as `: f32[2]`");
      }
      spec.weight = inline_weight(*values, spec.annotations.front().value_or(ir::Annotation()));
    } else if (const auto* name = spec.find<std::string>("name")) {
      spec.weight = weights_.named(spec.get<std::string>("file"), *name);
      std::erase_if(spec.attributes, [](const ir::Attribute& attribute) {
        return (attribute.name == "file" || attribute.name == "name") &&
               std::holds_alternative<std::string>(attribute.value);
      });
    }
  }

  const ir::Operation& region(ir::OperationSpec spec, const Names& results) {
    if (spec.opcode == Opcode::stream_for) {
      spec.opcode = Opcode::for_;
      spec.attributes = {{"streams", true}};
    }
    const Opcode opcode = spec.opcode;
    const ir::Location location = spec.location;
    const Names arguments = region_head(spec);
    const std::size_t carried = spec.annotations.size();
    builder_.begin(std::move(spec));
    block(arguments, opcode == Opcode::while_ ? "cond" : "yield");
    if (opcode == Opcode::while_) {
      lexer_.expect("do");
      block(arguments);
    } else if (opcode == Opcode::if_ && lexer_.accept("else")) {
      block();
    } else if (opcode == Opcode::if_) {
      if (!results.empty()) {
        lexer_.unexpected("'else', since this if has results");
      }
      builder_.begin_block();
      builder_.end_block({}, location);
    }
    return builder_.end(results.empty() ? std::vector<std::string>(carried, "unused")
                                        : spellings(results));
  }

  // What stands between the operation's name and its first block. Gives the block's arguments.
  Names region_head(ir::OperationSpec& spec) {
    Names arguments;
    if (spec.opcode == Opcode::if_) {
      spec.operands.push_back(terms_.operand());
    } else if (ir::is_group(spec.opcode) && lexer_.accept("(")) {
      terms_.list(")", [&] { terms_.attribute(spec); });
    } else if (spec.opcode == Opcode::for_) {
      arguments.push_back(new_name());
      lexer_.expect("in");
      lexer_.expect("range");
      lexer_.expect("(");
      terms_.list(")", [&] { spec.operands.push_back(terms_.operand()); });
      if (spec.operands.size() != 3) {
        lexer_.fail(spec.location, "range takes a start, a stop and a step");
      }
    }
    if ((spec.opcode == Opcode::for_ || spec.opcode == Opcode::while_) && lexer_.accept("carry")) {
      lexer_.expect("(");
      terms_.list(")", [&] {
        arguments.push_back(new_name());
        spec.annotations.push_back(lexer_.accept(":") ? std::optional(terms_.type())
                                                      : std::nullopt);
        lexer_.expect("=");
        spec.operands.push_back(terms_.operand());
      });
    }
    return arguments;
  }

  bool is_printed_;
  Lexer& lexer_;
  WeightFinder& weights_;
  const Declarations& declarations_;
  ir::Builder builder_;
  TermParser terms_;
  std::unordered_map<std::string_view, const ir::Value*> in_sight_;
  std::vector<std::string_view> defined_;
};

// Without a byte-order mark, and with every kind of line end as "\n".
std::string normalized(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.remove_prefix(3);
  }
  std::string result;
  result.reserve(text.size());
  for (std::size_t position = 0; position < text.size(); ++position) {
    if (text.substr(position, 2) != "\r\n") {
      result += text[position] == '\r' ? '\n' : text[position];
    }
  }
  return result;
}

}  // namespace

std::unique_ptr<ir::Function> parse(std::string_view text, const ParseOptions& options,
                                    const WeightFiles& opened, bool is_printed) {
  if (text.size() > max_text_bytes) {
    throw ProgramError(
        ir::Source{options.file_name}.render({}, "the text is longer than the limit of 256 MiB"));
  }
  const auto source =
      std::make_shared<const ir::Source>(ir::Source{options.file_name, normalized(text)});
  Lexer lexer(*source);
  WeightFinder weights(options, opened);
  std::map<std::string, std::unique_ptr<ir::Function>> functions;
  Declarations declarations;
  do {
    while (lexer.accept("extern")) {
      const Token name = lexer.peek();
      if (!declarations.emplace(name.text, parse_declaration(lexer, source)).second) {
        lexer.fail(name.location, fmt::format("@{} is already declared", name.text));
      }
    }
    lexer.expect("func");
    const Token name = lexer.expect(Kind::function, "a name, such as @main");
    auto& function = functions[std::string(name.text)];
    if (function != nullptr) {
      lexer.fail(name.location, fmt::format("@{} is already defined", name.text));
    }
    function =
        FunctionParser(lexer, weights, declarations, std::string(name.text), source, is_printed)
            .parse();
  } while (lexer.peek().kind != Kind::end);

  std::string entry = options.entry.substr(options.entry.starts_with('@') ? 1 : 0);
  if (entry.empty()) {
    entry = functions.size() == 1 ? functions.begin()->first : "main";
  }
  if (!functions.contains(entry)) {
    std::string names;
    for (const auto& [name, function] : functions) {
      names += " @" + name;
    }
    lexer.fail({}, fmt::format("there is no function @{}; name one of these as the entry:{}", entry,
                               names));
  }
  return std::move(functions[entry]);
}

}  // namespace hostjit::text
