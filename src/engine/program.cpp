#include "hostjit/program.hpp"

#include <algorithm>
#include <atomic>

#include "engine/program_access.hpp"
#include "hostjit/error.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"

namespace hostjit {

std::uint64_t fresh_number() noexcept {
  static std::atomic<std::uint64_t> next = std::uint64_t{1} << 32U;
  return next.fetch_add(1, std::memory_order_relaxed);
}

Program ProgramAccess::make(std::unique_ptr<ir::Function> body) {
  return make(std::make_shared<const ProgramBody>(ProgramBody{std::move(body)}), fresh_number());
}

Program ProgramAccess::make(std::shared_ptr<const ProgramBody> body,
                            std::uint64_t identity) noexcept {
  Program program;
  program.body_ = std::move(body);
  program.identity_ = identity;
  return program;
}

const ir::Function& ProgramAccess::body(const Program& program) {
  return *shared_body(program)->function;
}

const std::shared_ptr<const ProgramBody>& ProgramAccess::shared_body(const Program& program) {
  if (program.empty()) {
    throw ProgramError("the program is empty");
  }
  return program.body_;
}

std::string symbol_name(const ir::Function& function, ir::SymbolId symbol) {
  return spell(function.symbol(symbol), [](const ir::Value& value) { return value.name; });
}

std::optional<std::int64_t> evaluate_by_name(const ir::Function& function, ir::Size size,
                                             const std::map<std::string, std::int64_t>& values) {
  const auto is_given = [&](ir::SymbolId id) { return values.contains(symbol_name(function, id)); };
  if (!function.known_at_entry(size) || !std::ranges::all_of(size.symbols(), is_given)) {
    return std::nullopt;
  }
  try {
    return evaluate(size, [&](ir::SymbolId id) { return values.at(symbol_name(function, id)); });
  } catch (const ir::SizeError& error) {
    throw ArgumentError(
        function.source()->render({}, function.to_string(size) + ": " + error.what()));
  }
}

Program::Program() noexcept = default;

Program::Program(const Program& other) noexcept : body_(other.body_), identity_(fresh_number()) {}

Program::Program(Program&& other) noexcept { swap(other); }

Program& Program::operator=(const Program& other) noexcept {
  if (this != &other) {
    Program(other).swap(*this);
  }
  return *this;
}

Program& Program::operator=(Program&& other) noexcept {
  Program(std::move(other)).swap(*this);
  return *this;
}

Program::~Program() = default;

void Program::swap(Program& other) noexcept {
  body_.swap(other.body_);
  std::swap(identity_, other.identity_);
}

void Program::clear() noexcept { body_.reset(); }

std::vector<Parameter> describe_parameters(const ir::Function& function) {
  std::vector<Parameter> result;
  for (const ir::Parameter& each : function.parameters()) {
    result.push_back({each.value->name, function.to_string(each.declared), each.declared.dtype,
                      each.declared.is_tensor, each.inout});
  }
  return result;
}

std::vector<Parameter> Program::parameters() const {
  return describe_parameters(ProgramAccess::body(*this));
}

std::vector<Parameter> Program::results() const {
  const ir::Function& function = ProgramAccess::body(*this);
  std::vector<Parameter> described;
  for (const ir::Annotation& type : function.result_types()) {
    const ir::Value& value = *function.body().terminator().operands[described.size()];
    described.push_back({value.name, function.to_string(type), type.dtype, type.is_tensor, false});
  }
  return described;
}

std::vector<std::optional<std::vector<std::int64_t>>> Program::parameter_shapes(
    const std::map<std::string, std::int64_t>& sizes) const {
  const ir::Function& function = ProgramAccess::body(*this);
  std::vector<std::optional<std::vector<std::int64_t>>> shapes;
  for (const ir::Parameter& parameter : function.parameters()) {
    std::vector<std::int64_t> shape;
    for (const ir::Size size : parameter.value->type.shape) {
      if (const auto value = evaluate_by_name(function, size, sizes)) {
        shape.push_back(*value);
      }
    }
    shapes.push_back(shape.size() == parameter.declared.shape.size() ? std::optional(shape)
                                                                     : std::nullopt);
  }
  return shapes;
}

std::string Program::text() const { return text::print(ProgramAccess::body(*this)); }

Program parse(std::string_view text, const ParseOptions& options) {
  return ProgramAccess::make(text::parse(text, options));
}

}  // namespace hostjit
