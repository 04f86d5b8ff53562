#include "ptx/module.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include "failure.hpp"
#include "ptx/body.hpp"
#include "ptx/tokens.hpp"

namespace stand_in::ptx {
namespace {

constexpr int newest_version = 90;

// The first PTX version that knows each target.
constexpr std::pair<int, int> targets[] = {{75, 63},  {80, 70},  {86, 71},  {87, 74},
                                           {88, 90},  {89, 78},  {90, 78},  {100, 86},
                                           {103, 88}, {110, 90}, {120, 87}, {121, 88}};

bool have_equal_sizes(const std::vector<Slot>& left, const std::vector<Slot>& right) {
  return std::ranges::equal(left, right, {}, &Slot::size, &Slot::size);
}

// The shared variables of a kernel and of all that it calls.
std::set<std::size_t> shared_variables_of(const Module& module, const Function& kernel) {
  std::set<std::size_t> variables;
  std::set<std::size_t> reached;
  for (std::vector pending{&kernel}; !pending.empty();) {
    const Function& function = *pending.back();
    pending.pop_back();
    for (const Preset& preset : function.presets) {
      if (preset.kind == Preset::Kind::shared_variable) {
        variables.insert(preset.index);
      }
    }
    for (const Call& call : function.calls) {
      const Function& callee = module.functions[call.callee];
      if (callee.code.empty() || !have_equal_sizes(call.arguments, callee.parameters) ||
          !have_equal_sizes(call.results, callee.results)) {
        fail(Status::invalid_ptx, "'{}' is not defined as {} calls it", callee.name, function.name);
      }
      if (reached.insert(call.callee).second) {
        pending.push_back(&callee);
      }
    }
  }
  return variables;
}

void lay_out_shared_memory(const Module& module, Function& kernel) {
  const std::set<std::size_t> used = shared_variables_of(module, kernel);
  kernel.shared_offsets.resize(module.shared_variables.size());
  std::size_t end = 0;
  for (const bool dynamic : {false, true}) {
    kernel.static_shared_bytes = end;
    for (const std::size_t index : used) {
      const auto [size, alignment] = module.shared_variables[index];
      if ((size == 0) == dynamic) {
        kernel.shared_offsets[index] = place({.size = size, .alignment = alignment}, end).offset;
      }
    }
  }
  kernel.dynamic_shared_offset = end;
  if (kernel.static_shared_bytes > static_shared_limit) {
    fail(Status::invalid_ptx, "{} uses too much shared memory", kernel.name);
  }
}

class ModuleParser {
 public:
  ModuleParser(std::string_view text, Memory& memory, int device)
      : tokens_(text), memory_(memory), device_(device) {}

  Module parse() && {
    try {
      parse_header();
      while (!tokens_.peek().empty()) {
        parse_directive();
      }
      for (Function& function : module_.functions) {
        if (function.is_kernel) {
          lay_out_shared_memory(module_, function);
        }
      }
    } catch (const Failure& failure) {
      for (const auto& variable : module_.variables) {
        memory_.unmap(*variable);
      }
      fail(failure.status, "line {}: {}", tokens_.line(), failure.what());
    }
    return std::move(module_);
  }

 private:
  void parse_header() {
    tokens_.expect(".version");
    module_.version = static_cast<int>(std::lround(decode(tokens_.literal(), f64) * 10));
    require(module_.version <= newest_version, "this .version is newer than the driver",
            Status::unsupported_ptx_version);
    tokens_.expect(".target");
    const std::string_view target = tokens_.next();
    module_.is_for_target_alone = target.ends_with('a');
    for (const auto& [number, first_version] : targets) {
      if (module_.version >= first_version &&
          target == fmt::format("sm_{}{}", number, module_.is_for_target_alone ? "a" : "")) {
        module_.target = number;
      }
    }
    // Older targets still load, and need no particular version.
    if (target == "sm_50" || target == "sm_52" || target == "sm_60" || target == "sm_70") {
      module_.target = 50;
    }
    require(module_.target != 0, "this .version has no such .target", Status::invalid_ptx);
    tokens_.skip_line();
    tokens_.expect(".address_size");
    tokens_.expect("64");
  }

  void parse_directive() {
    const std::string_view directive = tokens_.next();
    if (directive == ".entry" || directive == ".func") {
      parse_function(directive == ".entry");
    } else if (directive == ".global" || directive == ".const") {
      parse_variable(directive == ".const");
    } else if (directive == ".shared") {
      const Declaration variable = parse_declaration(tokens_);
      symbols_[variable.name] = {Symbol::Kind::shared, module_.shared_variables.size()};
      module_.shared_variables.push_back({variable.size, variable.alignment});
      tokens_.expect(";");
    } else if (directive == ".file" || directive == ".pragma") {
      tokens_.skip_line();
    } else if (directive != ".visible" && directive != ".extern" && directive != ".weak") {
      fail(Status::invalid_ptx, "the stand-in does not know '{}'", directive);
    }
  }

  Word parse_initial_value(Type type) {
    if (tokens_.at_literal()) {
      return tokens_.literal(type);
    }
    const bool is_generic = tokens_.take("generic") && tokens_.take("(");
    const auto found = symbols_.find(tokens_.name());
    require(found != symbols_.end() && found->second.kind == Symbol::Kind::address,
            "an initial value must be a number or a variable's address", Status::invalid_ptx);
    if (is_generic) {
      tokens_.expect(")");
    }
    return found->second.value + (tokens_.take("+") ? tokens_.literal() : 0);
  }

  void parse_variable(bool is_constant) {
    const Declaration declared = parse_declaration(tokens_);
    const auto variable = std::make_shared<Allocation>(
        Allocation{.kind = is_constant ? Allocation::Kind::constant : Allocation::Kind::variable,
                   .address = memory_.fresh_address(declared.size),
                   .size = declared.size,
                   .device = device_});
    memory_.map(variable);
    module_.variables.push_back(variable);
    symbols_[declared.name] = {Symbol::Kind::address, variable->address};
    std::memset(variable->bytes.get(), 0, declared.size);
    if (tokens_.take("=")) {
      const bool is_list = tokens_.take("{");
      std::size_t offset = 0;
      do {
        require(offset < declared.size, "too many initial values", Status::invalid_ptx);
        const Word value = parse_initial_value(declared.type);
        std::memcpy(variable->bytes.get() + offset, &value, declared.type.bytes());
        offset += declared.type.bytes();
      } while (tokens_.take(","));
      if (is_list) {
        tokens_.expect("}");
      }
    }
    tokens_.expect(";");
  }

  std::vector<Slot> parse_parameters(Function& function, Symbols& names) {
    std::vector<Slot> slots;
    if (!tokens_.take("(") || tokens_.take(")")) {
      return slots;
    }
    do {
      tokens_.expect(".param");
      const Declaration parameter = parse_declaration(tokens_);
      const Slot slot =
          place(parameter, function.is_kernel ? function.parameter_bytes : function.frame_bytes);
      names[parameter.name] = {function.is_kernel ? Symbol::Kind::address : Symbol::Kind::local,
                               slot.offset, slot.size};
      slots.push_back(slot);
    } while (tokens_.take(","));
    tokens_.expect(")");
    require(function.parameter_bytes <= (module_.version >= 81 ? 32764U : 4352U),
            "the parameters are too large", Status::invalid_ptx);
    return slots;
  }

  Extents parse_extents() {
    Extents extents{1, 1, 1};
    std::size_t axis = 0;
    do {
      extents[axis++] = static_cast<std::uint32_t>(tokens_.literal());
    } while (axis < extents.size() && tokens_.take(","));
    return extents;
  }

  void parse_tuning(Function& function) {
    while (tokens_.peek().starts_with('.')) {
      const std::string_view directive = tokens_.next();
      if (directive == ".maxntid") {
        const auto [x, y, z] = parse_extents();
        function.most_threads = x * y * z;
      } else if (directive == ".reqntid") {
        function.required_block = parse_extents();
      } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
        tokens_.literal();
      } else if (directive != ".noreturn") {
        fail(Status::invalid_ptx, "the stand-in does not know '{}'", directive);
      }
    }
  }

  void parse_function(bool is_kernel) {
    Function function;
    function.is_kernel = is_kernel;
    Symbols parameters;
    function.results = parse_parameters(function, parameters);
    const std::string_view name = tokens_.name();
    function.name = name;
    function.parameters = parse_parameters(function, parameters);
    parse_tuning(function);
    const auto [entry, is_new] =
        symbols_.try_emplace(name, Symbol{Symbol::Kind::function, module_.functions.size()});
    const Symbol symbol = entry->second;
    if (is_new) {
      module_.functions.push_back(function);
    }
    if (tokens_.take(";")) {
      return;
    }
    if (symbol.kind != Symbol::Kind::function || !module_.functions[symbol.value].code.empty()) {
      fail(Status::invalid_ptx, "'{}' is defined twice", name);
    }
    tokens_.expect("{");
    parse_body(tokens_, module_, symbols_, std::move(parameters), function);
    module_.functions[symbol.value] = std::move(function);
  }

  Tokens tokens_;
  Memory& memory_;
  int device_;
  Module module_;
  Symbols symbols_;
};

}  // namespace

Module parse_module(std::string_view text, Memory& memory, int device) {
  return ModuleParser(text, memory, device).parse();
}

}  // namespace stand_in::ptx
