#include "engine/owned_state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "base/strides.hpp"
#include "engine/active_call.hpp"
#include "engine/gpu_function.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"

namespace hostjit {
namespace {

[[noreturn]] void refuse(const ir::Function& function, std::string_view message,
                         ir::Location location = {}) {
  throw ArgumentError(function.source()->render(location, message));
}

std::size_t position_of(const ir::Function& function, std::string_view name) {
  const std::vector<ir::Parameter>& parameters = function.parameters();
  name.remove_prefix(name.starts_with('%') ? 1 : 0);
  const auto found = std::ranges::find_if(
      parameters, [&](const ir::Parameter& each) { return each.value->name == name; });
  if (found == parameters.end() || !found->inout) {
    refuse(function, fmt::format("@{} has no inout parameter %{}", function.name(), name));
  }
  return static_cast<std::size_t>(found - parameters.begin());
}

// `dense` is on the host.
Tensor copy_on(Device device, const Tensor& dense) {
  if (device.is_cpu()) {
    return dense.clone();
  }
  std::shared_ptr<void> memory;
  if (const std::int64_t bytes = dense.element_count() * size_of(dense.dtype()); bytes > 0) {
    const runtime::cuda::Gpu& gpu = open_gpu(device);
    const runtime::cuda::Gpu::Scope scope(gpu);
    memory = gpu.allocate_lasting(bytes, dense.data());
  }
  return {dense.dtype(), memory.get(), dense.shape(), {}, memory, device};
}

}  // namespace

OwnedState::Initial OwnedState::initial_values(
    const ir::Function& function, const std::map<std::string, Tensor, std::less<>>& tensors) {
  std::map<std::size_t, Tensor> values;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t position = position_of(function, name);
    const ir::Parameter& parameter = function.parameters()[position];
    const auto fits = [](const std::optional<ir::Size>& declared, std::int64_t size) {
      return !declared || declared->constant().value_or(size) == size;
    };
    if (tensor.dtype() != parameter.declared.dtype ||
        !std::ranges::equal(parameter.declared.shape, tensor.shape(), fits)) {
      refuse(function,
             fmt::format("the state for %{} must be {}, but is {}[{}]", parameter.value->name,
                         function.to_string(parameter.declared), name_of(tensor.dtype()),
                         fmt::join(tensor.shape(), ", ")),
             parameter.location);
    }
    values.emplace(position, tensor.clone());
  }
  return std::make_shared<const std::map<std::size_t, Tensor>>(std::move(values));
}

OwnedState::OwnedState(const ir::Function& function, Initial initial, Device device)
    : function_(function), initial_(std::move(initial)), order_(device) {
  for (const auto& [position, tensor] : *initial_) {
    buffers_.emplace(position, copy_on(device, tensor));
  }
}

std::unique_lock<runtime::Turns> OwnedState::take_turn(const CallOptions& options) {
  if (turns_.is_held_by_this_thread()) {
    throw RunError(function_.source()->render(
        {}, "an executable that owns state cannot be used from inside its own call"));
  }
  turns_.lock([&] { check_not_cancelled(options, *function_.source()); });
  return {turns_, std::adopt_lock};
}

std::vector<Datum> OwnedState::with_buffers(std::span<const Datum> arguments) const {
  const std::size_t count = function_.parameters().size();
  if (const std::size_t wanted = count - buffers_.size(); arguments.size() != wanted) {
    refuse(function_,
           fmt::format("@{} takes {} argument{} besides its state, but was given {}",
                       function_.name(), wanted, wanted == 1 ? "" : "s", arguments.size()));
  }
  std::vector<Datum> all;
  all.reserve(count);
  auto given = arguments.begin();
  for (std::size_t position = 0; position < count; ++position) {
    const auto own = buffers_.find(position);
    all.push_back(own != buffers_.end() ? Datum(own->second) : *given++);
  }
  return all;
}

std::vector<Datum> OwnedState::call(std::span<const Datum> arguments, const CallOptions& options,
                                    Copier& copier, const Run& run) {
  const std::vector<Datum> all = with_buffers(arguments);
  const std::unique_lock turn = take_turn(options);
  std::vector<Datum> results;
  order_.append(options.stream, [&] {
    results = run(all);
    detach(results, copier, options.stream);
  });
  return results;
}

// The next call would change a result that shows the state.
void OwnedState::detach(std::vector<Datum>& results, Copier& copier, Stream stream) const {
  for (Datum& result : results) {
    const auto* tensor = std::get_if<Tensor>(&result);
    if (tensor != nullptr && std::ranges::any_of(buffers_, [&](const auto& own) {
          return byte_range(own.second).overlaps(byte_range(*tensor));
        })) {
      result = copier.duplicate(*tensor, stream);
    }
  }
}

Tensor OwnedState::read(std::string_view name) {
  const auto found = buffers_.find(position_of(function_, name));
  if (found == buffers_.end()) {
    refuse(function_, fmt::format("this executable does not own '{}'", name));
  }
  const std::unique_lock turn = take_turn({});
  Tensor copy = found->second;
  order_.append(nullptr, [&] { copy = copy_to(copy, {}); });
  return copy;
}

}  // namespace hostjit
