#include "ir/inference.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ir/groups.hpp"
#include "ir/ranks.hpp"

namespace hostjit::ir {
namespace {

// A view's size that is longer than this gets a symbol, so that slices of slices do not blow up.
constexpr std::int64_t max_carried_length = 24;

bool has_kind(const AttributeValue& value, AttributeKind kind) {
  const auto* size = std::get_if<Size>(&value);
  const auto* sizes = std::get_if<std::vector<Size>>(&value);
  switch (kind) {
    case AttributeKind::integer:
      return size != nullptr && size->is_constant();
    case AttributeKind::integers:
      return sizes != nullptr && std::ranges::all_of(*sizes, &Size::is_constant);
    case AttributeKind::size:
      return size != nullptr;
    case AttributeKind::sizes:
      return sizes != nullptr;
    case AttributeKind::boolean:
      return std::holds_alternative<bool>(value);
    case AttributeKind::real:
      return std::holds_alternative<double>(value);
    case AttributeKind::dtype:
      return std::holds_alternative<DType>(value);
    case AttributeKind::text:
      break;
  }
  return std::holds_alternative<std::string>(value);
}

std::string_view kind_text(AttributeKind kind) {
  constexpr std::array<std::string_view, 8> texts{
      "an integer",    "a list of integers", "a size",  "a list of sizes",
      "true or false", "a number",           "a dtype", "a string"};
  return texts[static_cast<std::size_t>(kind)];
}

std::string operand_range(const OperationInfo& info) {
  const char* plural = info.max_operands == 1 ? "" : "s";
  if (info.min_operands == info.max_operands) {
    return fmt::format("{} operand{}", info.min_operands, plural);
  }
  if (info.max_operands == OperationInfo::any_number) {
    return fmt::format("{} or more operands", info.min_operands);
  }
  return fmt::format("{} to {} operands", info.min_operands, info.max_operands);
}

bool provably_less(Size left, Size right) {
  if (left.is_constant() && right.is_constant()) {
    return *left.constant() < *right.constant();
  }
  try {
    return provably_at_most(left + 1, right);
  } catch (const SizeError&) {
    return false;
  }
}

}  // namespace

bool is_long_sum(Size size) {
  return size.kind() == Size::Kind::sum && std::ssize(size.operands()) > max_carried_length;
}

void Inference::verify_form() const {
  const OperationInfo& info = operation_.info();
  if (std::ssize(operation_.operands) < info.min_operands ||
      std::ssize(operation_.operands) > info.max_operands) {
    refuse(operand_range(info), fmt::format("has {}", operand_count()));
  }
  const std::size_t most_outs = info.computes() ? 1 : 0;
  if (operation_.outs.size() > most_outs && !is_group(operation_.opcode) &&
      operation_.callee == nullptr) {
    fail(fmt::format("{} takes {} out=", name(), info.computes() ? "only one" : "no"));
  }
  verify_attributes();
  for (const Values* values : {&operation_.operands, &operation_.outs}) {
    for (const Value* value : *values) {
      verify_in_sight(*value);
    }
  }
  for_each_written_size(operation_, [&](Size size) {
    for (const SymbolId id : size.symbols()) {
      verify_in_sight(*builder_.function().symbol(id).value);
    }
  });
}

void Inference::verify_attributes() const {
  const std::vector<AttributeSpec>& specs = operation_.info().attributes;
  for (const Attribute& attribute : operation_.attributes) {
    const auto spec = std::ranges::find(specs, attribute.name, &AttributeSpec::name);
    if (spec == specs.end()) {
      fail(fmt::format("{} has no attribute '{}'", name(), attribute.name));
    }
    if (!has_kind(attribute.value, spec->kind)) {
      fail(fmt::format("'{}' of {} must be {}", attribute.name, name(), kind_text(spec->kind)));
    }
    // Every list has at most one entry for each dimension.
    if (const auto* list = std::get_if<std::vector<Size>>(&attribute.value);
        list != nullptr && list->size() > max_rank) {
      fail(fmt::format("'{}' of {} implies rank {}, but the limit is {}", attribute.name, name(),
                       list->size(), max_rank));
    }
    if (std::ranges::count(operation_.attributes, attribute.name, &Attribute::name) > 1) {
      fail(fmt::format("'{}' is given twice", attribute.name));
    }
  }
  for (const AttributeSpec& spec : specs) {
    if (spec.required &&
        std::ranges::count(operation_.attributes, spec.name, &Attribute::name) == 0) {
      fail(fmt::format("{} needs '{}=', {}", name(), spec.name, kind_text(spec.kind)));
    }
  }
}

void Inference::verify_in_sight(const Value& value) const {
  if (!builder_.is_visible(value)) {
    fail(fmt::format("%{} is out of sight here", value.name));
  }
}

void Inference::infer_declared(const std::vector<std::string>& result_names) {
  if (!operation_.annotations.empty()) {
    fail(fmt::format("{} takes its types from the declaration", name()));
  }
  operation_.info().infer(*this);
  for (Type& type : declared_results_) {
    // Refuses a constant number of bytes that overflows.
    static_cast<void>(type.bytes());
    const std::size_t position = operation_.results.size();
    builder_.new_result(operation_, position < result_names.size() ? result_names[position] : "",
                        std::move(type));
  }
}

void Inference::infer(std::string result_name) {
  if (operation_.callee != nullptr) {
    return infer_declared({std::move(result_name)});
  }
  operation_.info().infer(*this);
  if (!result_) {
    if (!operation_.annotations.empty()) {
      fail(fmt::format("{} has no result to give a type to", name()));
    }
    return;
  }
  Type type = std::move(*result_);
  apply_annotation(type);
  if (type.shape.size() > max_rank) {
    fail(fmt::format("the result has rank {}, but the limit is {}", type.rank(), max_rank));
  }
  // Refuses a constant number of bytes that overflows.
  static_cast<void>(type.bytes());
  if (!operation_.outs.empty()) {
    require_destination(*operation_.outs.front(), type);
    return;
  }
  Value& result = builder_.new_result(operation_, std::move(result_name), std::move(type));
  if (operation_.opcode == Opcode::slice || operation_.opcode == Opcode::shard) {
    shorten_sizes(result);
  }
  if (operation_.opcode == Opcode::concat && !operation_.is_grouped() &&
      is_long_sum(result.type.shape[static_cast<std::size_t>(operation_.dims.front())])) {
    shorten_sizes(result);
    result.type = Type::dense(result.type.dtype, result.type.shape);
  }
  if (deals_parts(operation_) && !stated_size(operation_)) {
    const int dim = operation_.dims.front();
    result.type.shape[static_cast<std::size_t>(dim)] =
        builder_.new_symbol({.kind = Symbol::Kind::size, .value = &result, .dim = dim});
    result.type = Type::dense(result.type.dtype, result.type.shape);
  }
  if (!operation_.proved_view) {
    builder_.bind_strides(result);
  }
}

void Inference::apply_annotation(Type& type) {
  if (operation_.annotations.empty() || !operation_.annotations.front()) {
    return;
  }
  const Annotation& declared = *operation_.annotations.front();
  require_type(type, declared, [&] {
    const Function& function = builder_.function();
    return fmt::format("{} gives {}, but is declared as {}", name(), function.to_string(type),
                       function.to_string(declared));
  });
  for (std::size_t dim = 0; dim < type.shape.size(); ++dim) {
    type.shape[dim] = declared.shape[dim].value_or(type.shape[dim]);
  }
  if (type.is_tensor && operation_.info().computes()) {
    type = Type::dense(type.dtype, type.shape);
  }
}

void Inference::shorten_sizes(Value& value) {
  const int dim = operation_.dims.front();
  Size& size = value.type.shape[static_cast<std::size_t>(dim)];
  if (size.length() > max_carried_length) {
    size = builder_.new_symbol(
        {.kind = Symbol::Kind::size, .value = &value, .dim = dim, .definition = size});
  }
}

const Type& Inference::tensor(std::size_t position) const {
  if (!operand(position).is_tensor()) {
    refuse("a tensor", describe(position));
  }
  return operand(position).type;
}

const Type& Inference::scalar(std::size_t position) const {
  if (operand(position).is_tensor()) {
    refuse("a scalar, which item() gets from a tensor", describe(position));
  }
  return operand(position).type;
}

Size Inference::as_size(std::size_t position) const {
  return builder_.as_size(operand(position), operation_.location);
}

Type Inference::declared_type() {
  if (!operation_.annotations.empty() && operation_.annotations.front()) {
    const Annotation& declared = *operation_.annotations.front();
    std::vector<Size> shape;
    for (const std::optional<Size>& size : declared.shape) {
      if (!size) {
        refuse("every size", "one is '?'");
      }
      require_non_negative(*size);
      shape.push_back(*size);
    }
    if (declared.is_tensor) {
      return Type::dense(declared.dtype, std::move(shape));
    }
  } else if (!operation_.outs.empty()) {
    const Type& out = operation_.outs.front()->type;
    return Type::dense(out.dtype, out.shape);
  }
  fail(fmt::format("{0} needs a tensor type, as in `{0}(…) : f32[2, 3]`", name()));
}

int Inference::dimension(std::int64_t dim, const Value& of, bool allow_rank_zero) const {
  const int rank = std::max(of.type.rank(), allow_rank_zero ? 1 : 0);
  if (dim < -rank || dim >= rank) {
    fail(fmt::format("{} names dimension {}, but {}", name(), dim, describe(of)));
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

std::string Inference::describe(std::size_t first, std::size_t second) const {
  return fmt::format("{} and {}", describe(first), describe(second));
}

std::string Inference::needs(std::string_view what, std::string_view found) const {
  return fmt::format("{} needs {}, but {}", name(), what, found);
}

void Inference::refuse(std::string_view what, std::string_view found) const {
  fail(needs(what, found));
}

void Inference::fail(std::string_view message) const {
  builder_.function().fail(operation_.location, message);
}

void Inference::record(Requirement::Relation relation, Size left, Size right,
                       const Message& message) {
  const char* details =
      relation == Requirement::Relation::equal ? " ({0} is not {1})" : " ({0} is more than {1})";
  operation_.requirements.push_back(
      {relation, left, right, message() + details, operation_.location});
}

Size Inference::require_equal(Size left, Size right, const Message& message) {
  if (left == right) {
    return left;
  }
  if (provably_less(left, right) || provably_less(right, left)) {
    fail(message());
  }
  record(Requirement::Relation::equal, left, right, message);
  return right.is_constant() || right.length() < left.length() ? right : left;
}

void Inference::require_at_most(Size left, Size right, const Message& message) {
  if (provably_at_most(left, right)) {
    return;
  }
  if (provably_less(right, left)) {
    fail(message());
  }
  record(Requirement::Relation::at_most, left, right, message);
}

void Inference::require_non_negative(Size size) {
  if (provably_at_most(0, size)) {
    return;
  }
  // It does not name the operation: passes leave this check to an `alloc` that the user never
  // wrote.
  const std::string message = "a size cannot be negative, but " + text(size) + " is";
  if (provably_less(size, 0)) {
    fail(message);
  }
  operation_.requirements.push_back(
      {Requirement::Relation::at_most, 0, size, message + " {1}", operation_.location});
}

void Inference::require_type(const Type& type, const Annotation& declared, const Message& message) {
  if (type.dtype != declared.dtype || type.is_tensor != declared.is_tensor ||
      type.shape.size() != declared.shape.size()) {
    fail(message());
  }
  for (std::size_t dim = 0; dim < type.shape.size(); ++dim) {
    require_equal(type.shape[dim], declared.shape[dim].value_or(type.shape[dim]), message);
  }
}

void Inference::require_destination(const Value& out, const Type& made) {
  const Message mismatch = [&] {
    return fmt::format("{} gives {}, but its destination {}", name(),
                       builder_.function().to_string(made), describe(out));
  };
  if (!made.is_tensor) {
    fail(mismatch());
  }
  require_type(out.type, Annotation::of(made), mismatch);
  // Only `expand` makes a writable view overlap itself, so a stride of zero is all to look for.
  const auto is_stride = [&](SymbolId id) {
    return builder_.function().symbol(id).kind == Symbol::Kind::stride;
  };
  for (std::size_t dim = 0; dim < out.type.shape.size(); ++dim) {
    const Size stride = out.type.strides[dim];
    if (stride != 0 && std::ranges::none_of(stride.symbols(), is_stride)) {
      continue;
    }
    Size repeats = min(out.type.shape[dim] - 1, 1);
    for (const Size size : out.type.shape) {
      repeats = min(repeats, size);
    }
    require_at_most(repeats, max(stride, 0 - stride), [&] {
      return fmt::format("the destination %{} overlaps itself: dimension {} has stride 0", out.name,
                         dim);
    });
  }
}

std::vector<Size> Inference::broadcast(std::span<const Size> shape, std::span<const Size> other,
                                       const Message& message) {
  std::vector<Size> result(std::max(shape.size(), other.size()));
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const Size left = back <= shape.size() ? shape[shape.size() - back] : 1;
    const Size right = back <= other.size() ? other[other.size() - back] : 1;
    if (left == 1 || right == 1) {
      result[result.size() - back] = left == 1 ? right : left;
    } else {
      result[result.size() - back] = require_equal(left, right, message);
    }
  }
  return result;
}

}  // namespace hostjit::ir
