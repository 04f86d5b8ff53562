#include "ptx/body.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "failure.hpp"
#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

constexpr Word unwritten = 0x7FF5'7FF5'7FF5'7FF5;

std::optional<std::pair<Preset::Kind, std::size_t>> special_register(std::string_view name) {
  using enum Preset::Kind;
  static constexpr std::pair<std::string_view, Preset::Kind> specials[] = {
      {"%tid", thread},
      {"%ntid", block_size},
      {"%ctaid", block},
      {"%nctaid", grid_size},
      {"%laneid", lane},
      {"%warpid", warp},
      {"%lanemask_lt", lanes_below},
      {"%dynamic_smem_size", dynamic_shared_size},
  };
  const bool has_axis = name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
  for (const auto& [known, kind] : specials) {
    if (known == name.substr(0, name.size() - (has_axis ? 2 : 0)) && has_axis == (kind < lane)) {
      return std::pair(kind, static_cast<std::size_t>(has_axis ? name.back() - 'x' : 0));
    }
  }
  return std::nullopt;
}

// `%r<5>` declares five; a plain name has a count of 0.
struct Registers {
  Register first;
  Word count;
  int width;
};

struct Scope {
  Symbols symbols;
  std::map<std::string_view, Registers> registers;

  std::optional<Registers> find_register(std::string_view name) const {
    if (const auto plain = registers.find(name);
        plain != registers.end() && plain->second.count == 0) {
      return plain->second;
    }
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    const auto range = registers.find(name.substr(0, stem));
    Register number = 0;
    if (range == registers.end() ||
        std::from_chars(name.data() + stem, name.data() + name.size(), number).ec != std::errc() ||
        number >= range->second.count) {
      return std::nullopt;
    }
    return Registers{range->second.first + number, 0, range->second.width};
  }
};

class BodyParser {
 public:
  BodyParser(Tokens& tokens, Module& module, const Symbols& globals, Function& function)
      : tokens_(tokens), module_(module), globals_(globals), function_(function) {}

  void parse(Symbols parameters) {
    scopes_.push_back({std::move(parameters), {}});
    while (!scopes_.empty()) {
      if (tokens_.take("{")) {
        scopes_.emplace_back();
      } else if (tokens_.take("}")) {
        scopes_.pop_back();
      } else if (tokens_.peek().starts_with('.')) {
        parse_directive();
      } else {
        parse_statement();
      }
    }
    function_.code.push_back({.run = return_from_function, .line = tokens_.line()});
    for (const auto& [name, target] : labels_) {
      if (function_.registers[target] == unwritten) {
        fail(Status::invalid_ptx, "'{}' is not defined in {}", name, function_.name);
      }
    }
  }

 private:
  Register add_registers(Word count, Word value) {
    require(count < (1U << 24), "too many registers", Status::invalid_ptx);
    const auto first = static_cast<Register>(function_.registers.size());
    function_.registers.resize(first + count, value);
    return first;
  }

  template <typename Key>
  Register interned(std::map<Key, Register>& known, const Key& key, Word value) {
    const auto [entry, is_new] = known.try_emplace(key);
    return is_new ? entry->second = add_registers(1, value) : entry->second;
  }

  Register constant(Word value) { return interned(constants_, value, value); }
  Register label(std::string_view name) { return interned(labels_, name, unwritten); }

  Register preset(Preset::Kind kind, std::size_t index) {
    const Register target = interned(presets_, std::pair(kind, index), 0);
    if (presets_.size() > function_.presets.size()) {
      function_.presets.push_back({target, kind, index});
    }
    return target;
  }

  const Symbol& symbol(std::string_view name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) {
        return found->second;
      }
    }
    const auto found = globals_.find(name);
    if (found == globals_.end()) {
      fail(Status::invalid_ptx, "'{}' is not declared", name);
    }
    return found->second;
  }

  // The register, and its width.
  std::pair<Register, int> named_value(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find_register(name)) {
        return {found->first, found->width};
      }
    }
    if (name == "_" || name == "WARP_SZ") {
      return {name == "_" ? sink_register : constant(warp_size), 64};
    }
    if (const auto special = special_register(name)) {
      return {preset(special->first, special->second), 32};
    }
    const Symbol& found = symbol(name);
    require(found.kind != Symbol::Kind::function, "the stand-in has no pointers to functions",
            Status::invalid_ptx);
    if (found.kind == Symbol::Kind::address) {
      return {constant(found.value), 64};
    }
    return {preset(found.kind == Symbol::Kind::shared ? Preset::Kind::shared_variable
                                                      : Preset::Kind::local_variable,
                   found.value),
            64};
  }

  void parse_registers() {
    const auto type = type_named(tokens_.next().substr(1));
    require(type.has_value(), "the stand-in does not know this type", Status::invalid_ptx);
    do {
      const std::string_view name = tokens_.name();
      Word count = 0;
      if (tokens_.take("<")) {
        count = tokens_.literal();
        tokens_.expect(">");
      }
      scopes_.back().registers[name] = {add_registers(std::max<Word>(count, 1), unwritten), count,
                                        type->width * type->lanes};
    } while (tokens_.take(","));
  }

  void parse_directive() {
    const std::string_view directive = tokens_.next();
    if (directive == ".loc") {
      tokens_.skip_line();
      return;
    }
    if (directive == ".reg") {
      parse_registers();
    } else if (directive == ".pragma") {
      tokens_.next();
    } else if (directive == ".shared") {
      const Declaration variable = parse_declaration(tokens_);
      scopes_.back().symbols[variable.name] = {Symbol::Kind::shared,
                                               module_.shared_variables.size()};
      module_.shared_variables.push_back({variable.size, variable.alignment});
    } else if (directive == ".local" || directive == ".param") {
      const Declaration variable = parse_declaration(tokens_);
      const Slot slot = place(variable, function_.frame_bytes);
      scopes_.back().symbols[variable.name] = {Symbol::Kind::local, slot.offset, slot.size};
    } else {
      fail(Status::invalid_ptx, "the stand-in does not know '{}'", directive);
    }
    tokens_.expect(";");
  }

  void define_label(std::string_view name) {
    Word value = function_.code.size();
    if (tokens_.take(".branchtargets")) {
      value = function_.branch_tables.size();
      auto& table = function_.branch_tables.emplace_back();
      do {
        table.push_back(label(tokens_.name()));
      } while (tokens_.take(","));
      tokens_.expect(";");
    }
    const Register target = label(name);
    require(std::exchange(function_.registers[target], value) == unwritten,
            "this label is defined twice", Status::invalid_ptx);
  }

  void parse_value(Statement& statement, bool is_address) {
    Instruction& instruction = statement.instruction;
    require(statement.operand_count < instruction.operands.size(), "too many operands",
            Status::invalid_ptx);
    if (tokens_.take("!")) {
      instruction.negated |= 1U << statement.operand_count;
    }
    const bool is_label =
        statement.name == "bra" || (statement.name == "brx" && statement.operand_count == 1);
    Register& operand = instruction.operands[statement.operand_count++];
    if (is_label) {
      operand = label(tokens_.name());
    } else if (tokens_.at_literal()) {
      // Halves have no literals, so one beside them has the result's type.
      const bool has_halves = instruction.type.is_float() && instruction.type.width == 16;
      const Type type = has_halves ? instruction.result_type : instruction.type;
      const Word value = tokens_.literal(is_address ? Type{} : type);
      operand = constant(instruction.type.kind == Type::Kind::predicate ? value != 0 : value);
    } else {
      int width = 0;
      std::tie(operand, width) = named_value(tokens_.next());
      instruction.has_short_address |= is_address && width == 32;
    }
    if (is_address && (tokens_.take("+") || tokens_.peek() == "-")) {
      instruction.offset = static_cast<std::int64_t>(tokens_.literal());
    }
  }

  void parse_operand(Statement& statement) {
    if (tokens_.take("[")) {
      parse_value(statement, true);
      tokens_.expect("]");
      return;
    }
    const bool is_vector = tokens_.take("{");
    do {
      parse_value(statement, statement.name == "cvta" && statement.operand_count == 1);
    } while (tokens_.take(is_vector ? "," : "|"));
    if (is_vector) {
      tokens_.expect("}");
    }
  }

  std::vector<Slot> parse_call_slots() {
    std::vector<Slot> slots;
    while (!tokens_.take(")")) {
      const Symbol& variable = symbol(tokens_.name());
      require(variable.kind == Symbol::Kind::local, "a call takes .param variables",
              Status::invalid_ptx);
      slots.push_back({variable.value, variable.size});
      tokens_.take(",");
    }
    return slots;
  }

  void parse_call(Statement& statement) {
    Call call;
    if (tokens_.take("(")) {
      call.results = parse_call_slots();
      tokens_.expect(",");
    }
    const Symbol& callee = symbol(tokens_.name());
    require(callee.kind == Symbol::Kind::function, "this is no function", Status::invalid_ptx);
    call.callee = callee.value;
    if (tokens_.take(",")) {
      tokens_.expect("(");
      call.arguments = parse_call_slots();
    }
    statement.instruction.offset = std::ssize(function_.calls);
    function_.calls.push_back(std::move(call));
  }

  void parse_statement() {
    Instruction guarded;
    if (tokens_.take("@")) {
      guarded.skip_if = tokens_.take("!") ? 1 : 0;
      guarded.guard = named_value(tokens_.next()).first;
    }
    const std::string_view word = tokens_.next();
    require(!word.empty(), "the text ends inside a function", Status::invalid_ptx);
    if (tokens_.take(":")) {
      define_label(word);
      return;
    }
    Statement statement(word);
    statement.instruction.guard = guarded.guard;
    statement.instruction.skip_if = guarded.skip_if;
    statement.instruction.line = tokens_.line();
    if (statement.name == "call") {
      parse_call(statement);
    } else if (tokens_.peek() != ";") {
      parse_operand(statement);
      statement.first_operand_size = statement.operand_count;
      while (tokens_.take(",")) {
        parse_operand(statement);
      }
    }
    tokens_.expect(";");
    if (statement.name == "bar" || statement.name == "barrier") {
      statement.instruction.offset = ++barriers_;
    }
    function_.code.push_back(decode_statement(statement));
  }

  Tokens& tokens_;
  Module& module_;
  const Symbols& globals_;
  Function& function_;
  std::vector<Scope> scopes_;
  std::map<Word, Register> constants_;
  std::map<std::string_view, Register> labels_;
  std::map<std::pair<Preset::Kind, std::size_t>, Register> presets_;
  int barriers_ = 0;
};

}  // namespace

Declaration parse_declaration(Tokens& tokens) {
  Declaration variable;
  bool is_pointer = false;
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next();
    is_pointer |= word.starts_with(".ptr");
    if (word.ends_with(".align")) {
      // After `.ptr` it describes what is pointed to.
      const Word alignment = tokens.literal();
      require(std::has_single_bit(alignment), "a bad alignment", Status::invalid_ptx);
      variable.alignment = is_pointer ? variable.alignment : alignment;
    } else if (const auto type = type_named(word.substr(1))) {
      variable.type = *type;
      variable.size = type->bytes();
    } else if (!is_pointer) {
      fail(Status::invalid_ptx, "the stand-in does not know '{}'", word);
    }
  }
  require(variable.size != 0, "a variable needs a type", Status::invalid_ptx);
  variable.alignment = std::max(variable.alignment, variable.size);
  variable.name = tokens.name();
  while (tokens.take("[")) {
    variable.size *= tokens.at_literal() ? tokens.literal() : 0;
    tokens.expect("]");
  }
  return variable;
}

Slot place(const Declaration& variable, std::size_t& used) {
  const std::size_t offset = (used + variable.alignment - 1) & ~(variable.alignment - 1);
  used = offset + variable.size;
  return {offset, variable.size};
}

void parse_body(Tokens& tokens, Module& module, const Symbols& globals, Symbols parameters,
                Function& function) {
  BodyParser(tokens, module, globals, function).parse(std::move(parameters));
}

}  // namespace stand_in::ptx
