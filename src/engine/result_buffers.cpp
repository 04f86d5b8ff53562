#include "engine/result_buffers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/strides.hpp"
#include "hostjit/error.hpp"

namespace hostjit {
namespace {

std::string message_for(const ir::Function& function, std::size_t position,
                        std::string_view complaint) {
  return function.source()->render(function.body().terminator().location,
                                   fmt::format("the buffer for result {} {}", position, complaint));
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

std::optional<std::int64_t> size_at_entry(const ir::Function& function, ir::Size size,
                                          std::span<const Datum> arguments) {
  if (!function.known_at_entry(size)) {
    return std::nullopt;
  }
  try {
    return evaluate(size, [&](ir::SymbolId id) {
      const ir::Symbol& symbol = function.symbol(id);
      const Datum& argument = arguments[static_cast<std::size_t>(symbol.value->index)];
      if (symbol.kind == ir::Symbol::Kind::scalar) {
        return std::get<std::int64_t>(argument);
      }
      const ir::Size actual =
          std::get<Tensor>(argument).shape()[static_cast<std::size_t>(symbol.dim)];
      return floor_div(actual - symbol.shift, symbol.scale).constant().value_or(0);
    });
  } catch (const ir::SizeError&) {
    // The call reports that, at its place.
    return std::nullopt;
  }
}

// Why the buffer cannot take the result, if it cannot.
std::optional<std::string> misfit(const ir::Function& function, const ir::Type& type,
                                  const Tensor& buffer, std::span<const Datum> arguments) {
  if (!type.is_tensor || type.dtype != buffer.dtype() || type.shape.size() != buffer.rank()) {
    return fmt::format("is {}, but the result is {}", type_text(buffer), function.to_string(type));
  }
  for (std::size_t dim = 0; dim < buffer.rank(); ++dim) {
    const auto size = size_at_entry(function, type.shape[dim], arguments);
    if (size && size != buffer.shape()[dim]) {
      return fmt::format("is {}, but the result has size {} in dimension {}", type_text(buffer),
                         *size, dim);
    }
  }
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.data());
  if (buffer.element_count() > 0 &&
      (address == 0 || address % static_cast<std::uintptr_t>(size_of(buffer.dtype())) != 0)) {
    return address == 0 ? "has no data" : "is not aligned to the size of its elements";
  }
  return may_overlap_itself(buffer) ? std::optional<std::string>("overlaps itself") : std::nullopt;
}

bool overlaps_any(const Tensor& tensor, std::span<const std::optional<Tensor>> buffers) {
  return std::ranges::any_of(buffers, [&](const std::optional<Tensor>& buffer) {
    return buffer && byte_range(*buffer).overlaps(byte_range(tensor));
  });
}

bool lies_in(const Tensor& result, const std::optional<Tensor>& buffer) {
  return buffer && result.data() == buffer->data() && result.is_dense() && buffer->is_dense();
}

}  // namespace

void check_result_buffers(const ir::Function& function, std::span<const Datum> arguments,
                          const CallOptions& options, Device device) {
  const ir::Values& returned = function.body().terminator().operands;
  if (options.results.size() != returned.size()) {
    throw ArgumentError(function.source()->render(
        {}, fmt::format("@{} has {} result{}, but the list of buffers has {}", function.name(),
                        returned.size(), returned.size() == 1 ? "" : "s", options.results.size())));
  }
  for (std::size_t position = 0; position < returned.size(); ++position) {
    const std::optional<Tensor>& buffer = options.results[position];
    if (!buffer) {
      continue;
    }
    std::optional<std::string> complaint =
        misfit(function, returned[position]->type, *buffer, arguments);
    if (!buffer->device().is_cpu() && buffer->device() != device) {
      complaint = fmt::format("is on {}, but the function was compiled for {}",
                              name_of(buffer->device()), name_of(device));
    } else if (overlaps_any(*buffer, options.results.first(position))) {
      complaint = "overlaps that of another result";
    }
    if (complaint) {
      throw ArgumentError(message_for(function, position, *complaint));
    }
  }
}

void deliver_results(const ir::Function& function, std::vector<Datum>& results,
                     const CallOptions& options, Copier& copier) {
  for (std::size_t position = 0; position < results.size(); ++position) {
    auto* result = std::get_if<Tensor>(&results[position]);
    const std::optional<Tensor>& buffer = options.results[position];
    if (buffer && !std::ranges::equal(result->shape(), buffer->shape())) {
      throw RunError(message_for(
          function, position,
          fmt::format("is {}, but the result is {}", type_text(*buffer), type_text(*result))));
    }
    // It may show an argument that is about to be overwritten.
    if (result != nullptr && !lies_in(*result, buffer) && overlaps_any(*result, options.results)) {
      *result = copier.duplicate(*result, options.stream);
    }
  }
  for (std::size_t position = 0; position < results.size(); ++position) {
    if (const std::optional<Tensor>& buffer = options.results[position]) {
      auto& result = std::get<Tensor>(results[position]);
      if (!lies_in(result, buffer)) {
        copier.copy(result, *buffer, options.stream);
      }
      result = *buffer;
    }
  }
}

}  // namespace hostjit
