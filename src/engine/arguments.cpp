#include "engine/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>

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
                    const Datum& argument, Device device) {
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
  if (tensor != nullptr && !tensor->device().is_cpu() && tensor->device() != device) {
    refuse(fmt::format("is on {}, but the function was compiled for {}", name_of(tensor->device()),
                       name_of(device)));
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

bool an_inout_overlaps(std::span<const ir::Parameter> parameters,
                       std::span<const Datum> arguments) {
  if (std::ranges::none_of(parameters, &ir::Parameter::inout)) {
    return false;
  }
  std::vector<std::pair<ByteRange, bool>> ranges;
  ranges.reserve(arguments.size());
  for (std::size_t position = 0; position < arguments.size(); ++position) {
    if (const auto* tensor = std::get_if<Tensor>(&arguments[position])) {
      ranges.emplace_back(byte_range(*tensor), parameters[position].inout);
    }
  }
  std::ranges::sort(ranges, {}, [](const auto& each) { return each.first.begin; });
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_written = 0;
  for (const auto& [range, written] : ranges) {
    if (range.begin < (written ? end_of_any : end_of_written)) {
      return true;
    }
    end_of_any = std::max(end_of_any, range.end);
    end_of_written = written ? range.end : end_of_written;
  }
  return false;
}

}  // namespace

void check_arguments(const ir::Function& function, std::span<const Datum> arguments,
                     Device device) {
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
    check_argument(function, parameters[position], arguments[position], device);
  }
}

bool are_dense(const ir::Function& function, std::span<const Datum> arguments) {
  const auto is_strided = [](const Datum& argument) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    return tensor != nullptr && !tensor->is_dense();
  };
  return std::ranges::none_of(arguments, is_strided) &&
         !an_inout_overlaps(function.parameters(), arguments);
}

}  // namespace hostjit
