#include "api/arguments.hpp"

#include <fmt/format.h>

#include "base/strides.hpp"
#include "hostjit/error.hpp"

namespace hostjit {
namespace {

DType dtype_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    return tensor->dtype();
  }
  return std::holds_alternative<double>(datum) ? DType::f64
         : std::holds_alternative<bool>(datum) ? DType::boolean
                                               : DType::i64;
}

std::string type_text(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr
             ? fmt::format("{}[{}]", name_of(tensor->dtype()), fmt::join(tensor->shape(), ", "))
             : fmt::format("a scalar {}", name_of(dtype_of(datum)));
}

void check_argument(const ir::Function& function, const ir::Parameter& parameter,
                    const Datum& argument) {
  const auto refuse = [&](std::string_view complaint) {
    throw ArgumentError(function.source()->render(
        parameter.location, fmt::format("argument %{} {}", parameter.value->name, complaint)));
  };
  const ir::Annotation& wanted = parameter.declared;
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (wanted.is_tensor != (tensor != nullptr) || wanted.dtype != dtype_of(argument) ||
      (tensor != nullptr && tensor->rank() != wanted.shape.size())) {
    refuse(fmt::format("must be {}, but is {}", function.to_string(wanted), type_text(argument)));
  }
  if (tensor == nullptr || tensor->element_count() == 0) {
    return;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(tensor->data());
  if (address == 0 || (address & static_cast<std::uintptr_t>(size_of(tensor->dtype()) - 1)) != 0) {
    refuse(address == 0 ? "has no data" : "is not aligned to the size of its elements");
  }
  if (parameter.inout && may_overlap_itself(*tensor)) {
    refuse(fmt::format("is inout, but overlaps itself: its strides are [{}]",
                       fmt::join(tensor->strides(), ", ")));
  }
}

}  // namespace

void check_arguments(const ir::Function& function, std::span<const Datum> arguments) {
  const std::vector<ir::Parameter>& parameters = function.parameters();
  if (arguments.size() != parameters.size()) {
    std::vector<std::string> names;
    names.reserve(parameters.size());
    for (const ir::Parameter& parameter : parameters) {
      names.push_back("%" + parameter.value->name);
    }
    throw ArgumentError(function.source()->render(
        {}, fmt::format("@{}({}) takes {} argument{}, but was given {}", function.name(),
                        fmt::join(names, ", "), names.size(), names.size() == 1 ? "" : "s",
                        arguments.size())));
  }
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    check_argument(function, parameters[position], arguments[position]);
  }
}

bool are_dense(const ir::Function& function, std::span<const Datum> arguments) {
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    const auto* tensor = std::get_if<Tensor>(&arguments[position]);
    if (tensor != nullptr && !tensor->is_dense()) {
      return false;
    }
    if (!function.parameters()[position].inout) {
      continue;
    }
    const ByteRange written = byte_range(*tensor);
    for (const Datum& argument : arguments) {
      const auto* other = std::get_if<Tensor>(&argument);
      if (other != nullptr && other != tensor && written.overlaps(byte_range(*other))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace hostjit
