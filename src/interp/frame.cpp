#include "interp/frame.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace hostjit::interp {
namespace {

// For each operation, the tensors of its block that it is the last to use, itself or inside it.
std::vector<ir::Values> find_last_uses(const ir::Function& function) {
  std::vector<const ir::Operation*> last_user(function.value_count());
  for (const ir::Operation& operation : function.operations()) {
    for (const ir::Values* values : {&operation.operands, &operation.outs, &operation.results}) {
      for (const ir::Value* value : *values) {
        if (!value->is_tensor()) {
          continue;
        }
        const ir::Operation* user = &operation;
        while (user->parent != value->block) {
          user = user->parent->parent;
        }
        last_user[value->id] = user;
      }
    }
  }
  std::vector<ir::Values> last_used_by(function.operations().size());
  for (const ir::Value& value : function.values()) {
    if (value.is_tensor()) {
      const ir::Operation* user = last_user[value.id];
      last_used_by[(user != nullptr ? user : value.block->operations.front())->id].push_back(
          &value);
    }
  }
  return last_used_by;
}

std::int64_t measure(const ir::Symbol& symbol, const Datum& datum) {
  if (symbol.kind == ir::Symbol::Kind::scalar) {
    return std::get<std::int64_t>(datum);
  }
  const auto& tensor = std::get<Tensor>(datum);
  const auto dim = static_cast<std::size_t>(symbol.dim);
  if (symbol.kind == ir::Symbol::Kind::stride) {
    return tensor.strides()[dim];
  }
  std::int64_t scaled = 0;
  if (__builtin_sub_overflow(tensor.shape()[dim], symbol.shift, &scaled)) {
    throw ir::SizeError("a size overflows 64 bits");
  }
  return scaled / symbol.scale - (scaled % symbol.scale < 0 ? 1 : 0);
}

}  // namespace

bool holds(const ir::Requirement& requirement, std::int64_t left, std::int64_t right) {
  return requirement.relation == ir::Requirement::Relation::equal ? left == right : left <= right;
}

Frame::Frame(const ir::Function& function)
    : function_(function),
      data_(function.value_count(), false),
      symbols_(function.symbols().size()),
      last_used_by_(find_last_uses(function)) {}

void Frame::define(const ir::Value& value, Datum datum) {
  for (const ir::SymbolId id : function_.symbols_of(value)) {
    symbols_[static_cast<std::size_t>(id)] = measure(function_.symbol(id), datum);
  }
  data_[value.id] = std::move(datum);
}

Frame Frame::lent(const std::function<Tensor(const Tensor&)>& borrow) const {
  Frame copy = *this;
  for (Datum& datum : copy.data_) {
    if (auto* tensor = std::get_if<Tensor>(&datum)) {
      *tensor = borrow(*tensor);
    }
  }
  return copy;
}

void Frame::check_type(const ir::Value& value) const {
  const auto* tensor = std::get_if<Tensor>(&data_[value.id]);
  if (tensor == nullptr && !value.is_tensor()) {
    return;
  }
  bool agrees = tensor != nullptr && value.is_tensor() && tensor->dtype() == value.type.dtype &&
                tensor->rank() == value.type.shape.size();
  for (std::size_t dim = 0; agrees && dim < tensor->rank(); ++dim) {
    agrees = tensor->shape()[dim] == value_of(value.type.shape[dim]);
  }
  if (!agrees) {
    throw std::logic_error(fmt::format(
        "{}, but the run made {}", function_.describe(value),
        tensor == nullptr
            ? "a scalar"
            : fmt::format("{}[{}]", name_of(tensor->dtype()), fmt::join(tensor->shape(), ", "))));
  }
}

Datum Frame::get(const ir::Value& value) const {
  if (!value.immediate) {
    return data_[value.id];
  }
  if (const auto* size = std::get_if<ir::Size>(&*value.immediate)) {
    return value_of(*size);
  }
  if (const auto* real = std::get_if<double>(&*value.immediate)) {
    return *real;
  }
  return std::get<bool>(*value.immediate);
}

std::int64_t Frame::value_of(ir::Size size) const {
  if (const std::optional<std::int64_t> constant = size.constant()) {
    return *constant;
  }
  return ir::evaluate(size, [this](ir::SymbolId id) {
    const std::optional<std::int64_t>& value = symbols_[static_cast<std::size_t>(id)];
    if (!value) {
      throw std::logic_error("a size is used before the value that it is bound to");
    }
    return *value;
  });
}

std::optional<std::string> Frame::violation(const ir::Requirement& requirement) const {
  try {
    const std::int64_t left = value_of(requirement.left);
    const std::int64_t right = value_of(requirement.right);
    if (holds(requirement, left, right)) {
      return std::nullopt;
    }
    return function_.source()->render(requirement.location, requirement.explain(left, right));
  } catch (const ir::SizeError& error) {
    return function_.source()->render(requirement.location, error.what());
  }
}

void Frame::drop_after(const ir::Operation& operation) {
  for (const ir::Value* value : last_used_by_[operation.id]) {
    data_[value->id] = false;
  }
}

}  // namespace hostjit::interp
