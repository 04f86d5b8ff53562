#include "ir/declaration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir {
namespace {

// A declared size in terms of the caller's symbols.
Size instantiate(const Inference& in, const Function& signature, Size size) {
  return substitute(size, [&](SymbolId id) {
    const Symbol& symbol = signature.symbol(id);
    const auto position = static_cast<std::size_t>(symbol.value->index);
    if (symbol.kind == Symbol::Kind::scalar) {
      return in.as_size(position);
    }
    const Size actual = in.tensor(position).shape[static_cast<std::size_t>(symbol.dim)];
    return floor_div(actual - symbol.shift, symbol.scale);
  });
}

void check_operands(Inference& in, const Declaration& callee) {
  const std::vector<Parameter>& parameters = callee.parameters();
  if (in.operand_count() != parameters.size()) {
    in.fail(fmt::format("@{} takes {} argument{}, but is given {}", callee.name(),
                        parameters.size(), parameters.size() == 1 ? "" : "s", in.operand_count()));
  }
  const auto mismatch = [&](std::size_t position) {
    return fmt::format("%{} of @{} must be {}, but {}", parameters[position].value->name,
                       callee.name(), callee.signature->to_string(parameters[position].declared),
                       in.describe(position));
  };
  // Sizes may name any operand, so all ranks come first.
  for (std::size_t position = 0; position < parameters.size(); ++position) {
    Annotation form = parameters[position].declared;
    std::ranges::fill(form.shape, std::nullopt);
    in.require_type(in.operand(position).type, form, [&] { return mismatch(position); });
    if (parameters[position].inout) {
      in.require_destination(in.operand(position), in.tensor(position));
    }
  }
  for (const Requirement& requirement : callee.signature->requirements()) {
    const auto owner = callee.signature->symbol(requirement.left.symbol()).value->index;
    in.require_equal(instantiate(in, *callee.signature, requirement.left),
                     instantiate(in, *callee.signature, requirement.right),
                     [&] { return mismatch(static_cast<std::size_t>(owner)); });
  }
}

Type result_type(Inference& in, const Declaration& callee, const Declaration::Result& result) {
  if (result.alias) {
    return in.tensor(*result.alias);
  }
  if (!result.type.is_tensor) {
    return Type::scalar(result.type.dtype);
  }
  std::vector<Size> shape;
  shape.reserve(result.type.shape.size());
  for (const std::optional<Size>& size : result.type.shape) {
    shape.push_back(instantiate(in, *callee.signature, size.value_or(0)));
    in.require_non_negative(shape.back());
  }
  return Type::dense(result.type.dtype, std::move(shape));
}

const Declaration::Result* declared_result(const Value& value) {
  const Operation* producer = value.producer;
  if (producer == nullptr || producer->callee == nullptr) {
    return nullptr;
  }
  return &producer->callee
              ->results[declared_positions(*producer)[static_cast<std::size_t>(value.index)]];
}

}  // namespace

void rules::call(Inference& in) {
  const Operation& operation = in.operation();
  if (operation.callee == nullptr) {
    in.fail(fmt::format("{} needs the declaration of what it runs", in.name()));
  }
  const Declaration& callee = *operation.callee;
  check_operands(in, callee);
  const auto made = std::ranges::count_if(callee.results, &Declaration::Result::is_new_tensor);
  if (!operation.outs.empty() && std::ssize(operation.outs) != made) {
    in.fail(fmt::format("@{} makes {} tensor{}, but out= names {}", callee.name(), made,
                        made == 1 ? "" : "s", operation.outs.size()));
  }
  auto out = operation.outs.begin();
  for (const Declaration::Result& result : callee.results) {
    Type type = result_type(in, callee, result);
    if (result.is_new_tensor() && out != operation.outs.end()) {
      in.require_destination(**out++, type);
    } else {
      in.add_declared_result(std::move(type));
    }
  }
}

void rules::launch(Inference& in) {
  call(in);
  const Operation& operation = in.operation();
  for (const char* name : {"grid", "block"}) {
    const auto sizes = operation.get<std::vector<Size>>(name);
    if (sizes.empty() || sizes.size() > 3) {
      in.fail(fmt::format("'{}' of launch must have one to three sizes", name));
    }
    std::ranges::for_each(sizes, [&](Size size) { in.require_non_negative(size); });
  }
  in.require_non_negative(operation.get<Size>("shared"));
  const Declaration& callee = *operation.callee;
  if (std::ranges::any_of(callee.results, [](const auto& each) { return !each.type.is_tensor; })) {
    in.fail(fmt::format("a kernel cannot give a scalar, but @{} does", callee.name()));
  }
  if (callee.strided) {
    in.fail(fmt::format("a kernel is given no strides, but @{} is strided", callee.name()));
  }
}

std::string Declaration::text() const {
  std::vector<std::string> taken;
  taken.reserve(parameters().size());
  for (const Parameter& parameter : parameters()) {
    taken.push_back(fmt::format("{}%{}: {}", parameter.inout ? "inout " : "", parameter.value->name,
                                signature->to_string(parameter.declared)));
  }
  std::vector<std::string> given;
  given.reserve(results.size());
  for (const Result& result : results) {
    given.push_back(result.alias ? "%" + parameters()[*result.alias].value->name
                                 : signature->to_string(result.type));
  }
  return fmt::format("@{}({}) -> ({}){}{}", name(), fmt::join(taken, ", "), fmt::join(given, ", "),
                     pure ? " pure" : "", strided ? " strided" : "");
}

void require_same(const Function& function, Location location, const Declaration& first,
                  const Declaration& second) {
  if (&first != &second && first.text() != second.text()) {
    function.fail(location, fmt::format("{} differs from the earlier declaration {}", second.text(),
                                        first.text()));
  }
}

std::vector<const Operation*> first_external_uses(const Function& function) {
  std::set<std::string_view> seen;
  std::vector<const Operation*> uses;
  for (const Operation& operation : function.operations()) {
    if (operation.callee != nullptr && seen.insert(operation.callee->name()).second) {
      uses.push_back(&operation);
    }
  }
  return uses;
}

std::vector<std::size_t> declared_positions(const Operation& operation) {
  const std::vector<Declaration::Result>& results = operation.callee->results;
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < results.size(); ++position) {
    if (operation.outs.empty() || !results[position].is_new_tensor()) {
      positions.push_back(position);
    }
  }
  return positions;
}

Values inout_operands(const Operation& operation) {
  Values written;
  if (operation.callee != nullptr) {
    for (const Parameter& parameter : operation.callee->parameters()) {
      if (parameter.inout) {
        written.push_back(operation.operands[static_cast<std::size_t>(parameter.value->index)]);
      }
    }
  }
  return written;
}

bool is_pure_call(const OperationSpec& operation) {
  return operation.callee != nullptr && operation.callee->pure;
}

const Value* viewed_tensor(const Value& value) {
  if (const Declaration::Result* result = declared_result(value)) {
    return result->alias ? value.producer->operands[*result->alias] : nullptr;
  }
  const bool view = value.producer != nullptr && value.producer->category() == Category::view;
  return view ? value.producer->operands.front() : nullptr;
}

bool is_new_external_result(const Value& value) {
  const Declaration::Result* result = declared_result(value);
  return result != nullptr && result->is_new_tensor();
}

}  // namespace hostjit::ir
