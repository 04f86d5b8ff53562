#include "engine/active_call.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/strides.hpp"
#include "engine/external_kernel.hpp"
#include "engine/rank_call.hpp"
#include "hostjit/error.hpp"

namespace hostjit {
namespace {

ir::Location location_of(runtime::Place place) { return {place.line, place.column}; }

// Reads a value of the type, and moves on past it.
Datum take_datum(const ir::Annotation& type, Device device, std::int64_t*& words) {
  const std::int64_t first = *words++;
  if (!type.is_tensor) {
    return type.dtype == DType::f64       ? Datum(std::bit_cast<double>(first))
           : type.dtype == DType::boolean ? Datum(first != 0)
                                          : Datum(first);
  }
  const std::span<const std::int64_t> shape(words, type.shape.size());
  const std::span<const std::int64_t> strides(words + shape.size(), shape.size());
  words += 2 * shape.size();
  return Tensor(type.dtype, std::bit_cast<void*>(first), shape, strides, {}, device);
}

std::int64_t word_of(const Datum& scalar) {
  if (const auto* real = std::get_if<double>(&scalar)) {
    return std::bit_cast<std::int64_t>(*real);
  }
  const auto* truth = std::get_if<bool>(&scalar);
  return truth != nullptr ? std::int64_t{*truth} : std::get<std::int64_t>(scalar);
}

// What shows whether a function has put something else in the place of a result.
std::pair<std::size_t, void*> identity_of(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return {datum.index(), tensor != nullptr ? tensor->data() : nullptr};
}

}  // namespace

void check_not_cancelled(const CallOptions& options, const ir::Source& source,
                         ir::Location location) {
  if (options.stop_token.stop_requested() || (options.should_stop && options.should_stop())) {
    throw CancelledError(source.render(location, "the call was cancelled"));
  }
  if (options.deadline && std::chrono::steady_clock::now() >= *options.deadline) {
    throw CancelledError(source.render(location, "the call passed its deadline"));
  }
}

void ActiveCall::poll(ir::Location location) { check_not_cancelled(options_, source_, location); }

void ActiveCall::poll(runtime::Place place) { poll(location_of(place)); }

void ActiveCall::call(std::string_view name, ir::Location location,
                      std::span<const Datum> arguments, std::span<Datum> results) {
  run(externals_[name], location, arguments, results, options_.stream);
}

void ActiveCall::call(runtime::Context& context, std::string_view name, runtime::Place place,
                      std::int64_t* words) {
  // What the function queues must come after the launches that wait to be replayed as a graph.
  Stream stream = options_.stream;
  if (runtime::cuda::Queue* queue = context.gpu.queue) {
    queue->flush();
    stream = queue->stream();  // a side stream, in a `stream_for`
  }
  const Externals::Binding& binding = externals_[name];
  const ir::Declaration& callee = *binding.declaration;
  data_.clear();
  data_.reserve(callee.parameters().size() + callee.results.size());
  for (const ir::Parameter& parameter : callee.parameters()) {
    data_.push_back(take_datum(parameter.declared, device_, words));
  }
  std::int64_t* result_words = words;
  for (const ir::Declaration::Result& result : callee.results) {
    data_.push_back(result.alias ? Datum(false) : take_datum(result.type, device_, words));
  }
  const std::span<Datum> results = std::span(data_).last(callee.results.size());
  run(binding, location_of(place), std::span(data_).first(callee.parameters().size()), results,
      stream);
  for (std::size_t position = 0; position < results.size(); ++position) {
    const ir::Declaration::Result& result = callee.results[position];
    if (!result.type.is_tensor) {
      *result_words = word_of(results[position]);
    }
    result_words += result.alias ? 0 : 1 + 2 * result.type.shape.size();
  }
}

void ActiveCall::launch(runtime::Context& context, std::string_view name, runtime::Place place,
                        const std::int64_t* words) {
  try {
    externals_[name].kernel->launch(*context.gpu.queue, words);
  } catch (...) {
    rethrow_from(name, location_of(place));
  }
}

std::int64_t ActiveCall::communicate(const interp::RankStep& step) {
  return ranks_->perform(step, nullptr);
}

void ActiveCall::communicate(runtime::Context& context, runtime::Place place, std::int64_t* words) {
  runtime::RankWords head{};
  std::memcpy(&head, words, sizeof(head));
  interp::RankStep step{.opcode = static_cast<ir::Opcode>(head.opcode),
                        .location = location_of(place),
                        .phase = static_cast<ir::Phase>(head.phase),
                        .reduction = static_cast<Collective::Reduction>(head.reduction),
                        .dim = static_cast<int>(head.dim),
                        .value = head.value};
  Stream stream = nullptr;
  if (head.rank >= 0) {
    ir::Annotation type{static_cast<DType>(head.dtype), true};
    type.shape.resize(static_cast<std::size_t>(head.rank));
    std::int64_t* rest = words + sizeof(head) / sizeof(*words);
    step.tensors = {std::get<Tensor>(take_datum(type, device_, rest)),
                    std::get<Tensor>(take_datum(type, device_, rest))};
    // This ends the segment that may become a graph.
    if (runtime::cuda::Queue* queue = context.gpu.queue) {
      stream = queue->stream_for_launch();
    }
  }
  *words = ranks_->perform(step, stream);
}

void ActiveCall::abandon_collectives(runtime::Context& context) noexcept {
  if (ranks_ != nullptr) {
    ranks_->abandon(context.gpu.queue->stream());
  }
}

void ActiveCall::run(const Externals::Binding& binding, ir::Location location,
                     std::span<const Datum> arguments, std::span<Datum> results,
                     Stream stream) const {
  const ir::Declaration& callee = *binding.declaration;
  std::vector<std::pair<std::size_t, void*>> given(results.size());
  for (std::size_t position = 0; position < results.size(); ++position) {
    if (const std::optional<std::size_t> alias = callee.results[position].alias) {
      results[position] = arguments[*alias];
    }
    given[position] = identity_of(results[position]);
  }
  try {
    binding.function({arguments, results, device_, stream, binding.parameters});
    for (std::size_t position = 0; position < results.size(); ++position) {
      const ir::Annotation& type = callee.results[position].type;
      if (identity_of(results[position]) != given[position]) {
        throw Error(type.is_tensor
                        ? fmt::format("result {} must be filled, not replaced", position)
                        : fmt::format("result {} must be {}", position, name_of(type.dtype)));
      }
    }
  } catch (...) {
    rethrow_from(callee.name(), location);
  }
}

void ActiveCall::rethrow_from(std::string_view name, ir::Location location) const {
  const auto message = [&](std::string_view reason) {
    return source_.render(location, fmt::format("@{} failed: {}", name, reason));
  };
  try {
    throw;
  } catch (const std::exception& error) {
    std::throw_with_nested(RunError(message(error.what())));
  } catch (...) {
    std::throw_with_nested(RunError(message("it threw something that is no std::exception")));
  }
}

void* ActiveCall::result_buffer(std::int64_t position, std::int64_t bytes) const noexcept {
  if (options_.results.empty()) {
    return nullptr;
  }
  const std::optional<Tensor>& buffer = options_.results[static_cast<std::size_t>(position)];
  if (!buffer || buffer->device() != device_ || !buffer->is_dense()) {
    return nullptr;
  }
  const ByteRange range = byte_range(*buffer);
  const auto overlaps = [&](const Datum& argument) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    return tensor != nullptr && byte_range(*tensor).overlaps(range);
  };
  // A GPU's vector accesses count on the alignment of an `alloc`.
  const bool aligned = device_.is_cpu() || range.begin % runtime::buffer_alignment == 0;
  return aligned && range.end - range.begin == static_cast<std::uintptr_t>(bytes) &&
                 std::ranges::none_of(arguments_, overlaps)
             ? buffer->data()
             : nullptr;
}

}  // namespace hostjit
