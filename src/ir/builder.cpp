// The builder's values, symbols, signature and plain operations. builder_regions.cpp has the rest.
#include "ir/builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ir/inference.hpp"

namespace hostjit::ir {

Builder::Builder(std::string name, std::shared_ptr<const Source> source,
                 std::shared_ptr<Container> container)
    : function_(std::make_unique<Function>()) {
  function_->name_ = std::move(name);
  function_->source_ = std::move(source);
  function_->container_ = std::move(container);
  open_blocks_.push_back(&function_->blocks_.emplace_back());
}

Builder::Builder(const Function& model) : Builder(model.name(), model.source(), model.container()) {
  function_->next_name_ = model.next_name_;
}

Size Builder::named_symbol(const std::string& name) {
  if (const auto found = find_symbol(name)) {
    return *found;
  }
  return named_symbols_[name] = new_symbol({.name = name});
}

std::optional<Size> Builder::find_symbol(std::string_view name) const {
  const auto found = named_symbols_.find(name);
  return found != named_symbols_.end() ? std::optional(found->second) : std::nullopt;
}

const Value* Builder::add_parameter(std::string name, Annotation declared, bool inout,
                                    Location location) {
  if (!in_signature_) {
    function_->fail(location, "parameters must come before operations");
  }
  if (inout && !declared.is_tensor) {
    function_->fail(location, "only a tensor can be inout");
  }
  Value& value = new_value(std::move(name), Type::scalar(declared.dtype));
  value.index = static_cast<int>(function_->parameters_.size());
  located(location, [&] { give_declared_type(value, declared); });
  open_blocks_.front()->arguments.push_back(&value);
  function_->parameters_.push_back({&value, std::move(declared), inout, location});
  return &value;
}

void Builder::give_declared_type(Value& value, const Annotation& declared) {
  if (!declared.is_tensor) {
    return;
  }
  std::vector<Size> shape;
  for (const std::optional<Size>& size : declared.shape) {
    const int dim = static_cast<int>(shape.size());
    shape.push_back(size ? *size
                         : new_symbol({.kind = Symbol::Kind::size, .value = &value, .dim = dim}));
  }
  value.type = Type::dense(declared.dtype, std::move(shape));
  // Refuses a constant number of bytes that overflows.
  static_cast<void>(value.type.bytes());
  if (!declared.dense) {
    bind_strides(value);
  }
}

void Builder::end_signature() {
  if (!in_signature_) {
    return;
  }
  in_signature_ = false;
  bind_named_symbols(false);
  bind_named_symbols(true);
  for (const Parameter& parameter : function_->parameters_) {
    for (std::size_t dim = 0; dim < parameter.declared.shape.size(); ++dim) {
      if (const std::optional<Size>& declared = parameter.declared.shape[dim]) {
        require_declared_size(parameter, static_cast<int>(dim), *declared);
      }
    }
  }
}

// Binds each symbol that has no binding yet to the first size that is the symbol alone or, if
// `scaled`, of the form `a*B + c`.
void Builder::bind_named_symbols(bool scaled) {
  for (const Parameter& parameter : function_->parameters_) {
    for (int dim = 0; dim < parameter.value->type.rank(); ++dim) {
      const Size size = parameter.value->type.shape[static_cast<std::size_t>(dim)];
      const std::vector<Term> terms = terms_of(size);
      const std::size_t constants = !terms.empty() && terms.front().factors.empty() ? 1 : 0;
      const bool linear = terms.size() == constants + 1 && terms.back().coefficient > 0 &&
                          terms.back().factors.size() == 1 &&
                          terms.back().factors.front().kind() == Size::Kind::symbol;
      if (scaled ? !linear : size.kind() != Size::Kind::symbol) {
        continue;
      }
      const SymbolId id = size.symbols().front();
      Symbol& symbol = function_->symbols_[static_cast<std::size_t>(id)];
      if (symbol.value == nullptr) {
        symbol.value = parameter.value;
        symbol.dim = dim;
        symbol.scale = terms.back().coefficient;
        symbol.shift = constants == 1 ? terms.front().coefficient : 0;
        function_->symbols_by_value_[parameter.value->id].push_back(id);
      }
    }
  }
}

void Builder::require_declared_size(const Parameter& parameter, int dim, Size declared) {
  const std::string subject =
      fmt::format("argument %{} must be {}, but its size in dimension {} is {{0}}",
                  parameter.value->name, function_->to_string(parameter.declared), dim);
  std::string origins;
  bool binds = false;
  for (const SymbolId id : declared.symbols()) {
    const Symbol& symbol = function_->symbol(id);
    if (symbol.value == nullptr) {
      function_->fail(
          parameter.location,
          fmt::format("no argument gives {0}: it must be a size by itself, or as a*{0} + c",
                      symbol.name));
    }
    if (symbol.value == parameter.value && symbol.dim == dim) {
      binds = true;
    } else if (!symbol.name.empty()) {
      origins += fmt::format("; {} is taken from dimension {} of %{}", symbol.name, symbol.dim,
                             symbol.value->name);
    }
  }
  if (declared.constant().value_or(0) < 0) {
    function_->fail(parameter.location, "a size cannot be negative");
  }
  if (binds && declared.kind() == Size::Kind::symbol) {
    return;
  }
  const Size actual =
      new_symbol({.kind = Symbol::Kind::size, .value = parameter.value, .dim = dim});
  std::vector<Requirement>& requirements = function_->requirements_;
  if (binds) {
    // The symbol may not be negative.
    const Size least = function_->symbol(declared.symbols().front()).shift;
    requirements.push_back({Requirement::Relation::equal, actual, max(actual, least),
                            subject + ", below {1}", parameter.location});
  }
  requirements.push_back({Requirement::Relation::equal, actual, declared,
                          subject + ", not {1}" + origins, parameter.location});
}

const Value* Builder::immediate(Immediate value) {
  constexpr std::array dtypes{DType::i64, DType::f64, DType::boolean};
  Value& made = function_->values_.emplace_back();
  made.id = static_cast<std::uint32_t>(function_->symbols_by_value_.size());
  made.type = Type::scalar(dtypes[value.index()]);
  made.immediate = value;
  function_->symbols_by_value_.emplace_back();
  return &made;
}

Size Builder::as_size(const Value& value, Location location) {
  if (value.type != Type::scalar(DType::i64)) {
    function_->fail(location, fmt::format("a size or an index must be i64, but {}",
                                          function_->describe(value)));
  }
  if (value.immediate) {
    return std::get<Size>(*value.immediate);
  }
  if (value.is(Opcode::size)) {
    return value.producer->operands[0]
        ->type.shape[static_cast<std::size_t>(value.producer->dims[0])];
  }
  if (const std::span<const SymbolId> bound = function_->symbols_of(value); !bound.empty()) {
    return function_->container_->symbol(bound.front(), false);
  }
  return new_symbol({.kind = Symbol::Kind::scalar, .value = &value});
}

const Operation& Builder::add(OperationSpec spec, std::string result_name) {
  if (spec.info().infer == nullptr) {
    function_->fail(spec.location, fmt::format("{} cannot stand here", spec.info().name));
  }
  Operation& operation = append(std::move(spec));
  located(operation.location, [&] { Inference(*this, operation).infer(std::move(result_name)); });
  return operation;
}

Operation& Builder::append(OperationSpec spec) {
  end_signature();
  Operation& operation = function_->operations_.emplace_back();
  static_cast<OperationSpec&>(operation) = std::move(spec);
  operation.id = static_cast<std::uint32_t>(function_->operations_.size() - 1);
  operation.end_id = operation.id + 1;
  operation.parent = open_blocks_.back();
  open_blocks_.back()->operations.push_back(&operation);
  Inference(*this, operation).verify_form();
  return operation;
}

Value& Builder::new_value(std::string name, Type type) {
  Value& value = function_->values_.emplace_back();
  value.id = static_cast<std::uint32_t>(function_->symbols_by_value_.size());
  // The numbers that passes give out lie above the user's, who so keeps those names.
  if (int number = 0;
      std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc()) {
    function_->next_name_ = std::max(function_->next_name_, static_cast<std::uint32_t>(number) + 1);
  }
  value.name = name.empty() ? std::to_string(function_->next_name_++) : std::move(name);
  value.type = std::move(type);
  value.block = open_blocks_.back();
  function_->symbols_by_value_.emplace_back();
  return value;
}

Value& Builder::new_result(Operation& operation, std::string name, Type type) {
  Value& value = new_value(std::move(name), std::move(type));
  value.producer = &operation;
  value.index = static_cast<int>(operation.results.size());
  operation.results.push_back(&value);
  return value;
}

Size Builder::new_symbol(Symbol symbol) {
  const auto id = static_cast<SymbolId>(function_->symbols_.size());
  const bool non_negative = symbol.kind == Symbol::Kind::size;
  if (symbol.value != nullptr) {
    function_->symbols_by_value_[symbol.value->id].push_back(id);
  }
  function_->symbols_.push_back(std::move(symbol));
  return function_->container_->symbol(id, non_negative);
}

void Builder::bind_strides(Value& value) {
  for (int dim = 0; dim < value.type.rank(); ++dim) {
    value.type.strides[static_cast<std::size_t>(dim)] =
        new_symbol({.kind = Symbol::Kind::stride, .value = &value, .dim = dim});
  }
}

bool Builder::is_visible(const Value& value) const {
  if (value.immediate) {
    return true;
  }
  const auto depth = static_cast<std::size_t>(value.block->depth);
  return depth < open_blocks_.size() && open_blocks_[depth] == value.block;
}

}  // namespace hostjit::ir
