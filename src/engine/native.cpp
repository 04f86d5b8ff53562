#include "engine/native.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "base/strides.hpp"
#include "engine/gpu_function.hpp"
#include "engine/staging.hpp"
#include "hostjit/device.hpp"
#include "hostjit/error.hpp"
#include "ir/rewriter.hpp"
#include "jit/code.hpp"
#include "runtime/caller.hpp"
#include "runtime/idle_workspaces.hpp"

namespace hostjit {
namespace {

std::int64_t* write_words(const Datum& datum, std::int64_t* words) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    *words++ = std::bit_cast<std::int64_t>(tensor->data());
    return std::ranges::copy(tensor->strides(), std::ranges::copy(tensor->shape(), words).out).out;
  }
  if (const auto* real = std::get_if<double>(&datum)) {
    *words = std::bit_cast<std::int64_t>(*real);
  } else {
    *words = std::holds_alternative<bool>(datum) ? std::int64_t{std::get<bool>(datum)}
                                                 : std::get<std::int64_t>(datum);
  }
  return words + 1;
}

Datum scalar_of(DType dtype, std::int64_t word) {
  if (dtype == DType::f64) {
    return std::bit_cast<double>(word);
  }
  return dtype == DType::boolean ? Datum(word != 0) : Datum(word);
}

}  // namespace

// One call. However it ends, what it holds is released and its statistics are filled in.
class NativeFunction::Call {
 public:
  Call(const NativeFunction& function, const CallOptions& options, Stats& stats,
       runtime::Caller* caller)
      : function_(function), stats_(stats) {
    if (function.gpu_ != nullptr) {
      GpuCall& gpu = gpu_.emplace(*function.gpu_, function.options_, options.stream);
      workspace_ = &gpu.queue().workspace();
      context_.gpu = gpu.launcher();
    } else {
      host_workspace_ = runtime::take_workspace(function.options_.allocator);
      workspace_ = host_workspace_.get();
    }
    const std::size_t frame_words = function.code_->interface().frame_words;
    context_.frame =
        workspace_->begin_call(frame_words + function.argument_words_ + function.result_words_,
                               function.options_.memory_limit);
    context_.weights = function.weights_.data();
    context_.workspace = workspace_;
    context_.caller = caller;
    context_.frame_words = static_cast<std::int64_t>(frame_words);
    context_.streams = function.options_.streams;
    context_.threads = function.options_.threads;
    context_.stack_bytes = context_.stack_peak = function.code_->interface().hoisted_bytes;
    argument_words_ = context_.frame + frame_words;
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  ~Call() {
    const runtime::Usage usage = workspace_->end_call();
    stats_.allocations = usage.allocations;
    stats_.peak_bytes = usage.peak_bytes + context_.stack_peak;
    // A failed call leaves its buffers to `end_call`, so only what that did not free counts.
    stats_.live_bytes = usage.lost_bytes + (succeeded_ ? usage.leaked_bytes : 0);
    if (gpu_) {
      stats_.launches = gpu_->queue().counts().launches;
      stats_.waits = gpu_->queue().counts().waits;
    }
    if (host_workspace_ != nullptr) {
      runtime::keep_workspace(std::move(host_workspace_));
    }
  }

  std::vector<Datum> run(std::span<const Datum> arguments) {
    std::vector<Datum> results = gpu_ ? run_on_gpu(*gpu_, arguments) : enter(arguments);
    succeeded_ = true;
    return results;
  }

 private:
  std::vector<Datum> run_on_gpu(GpuCall& gpu, std::span<const Datum> arguments) {
    const bool on_host = are_on_host(arguments);
    if (!on_host && !has_host_tensor(arguments)) {
      std::vector<Datum> results = enter(arguments);
      gpu.finish(false);
      return results;
    }
    const Staging& staging =
        staging_.emplace(function_.gpu_->gpu(), gpu.queue().stream(), arguments);
    std::vector<Datum> results = enter(staging.arguments());
    gpu.finish(on_host || std::ranges::any_of(function_.written_, [&](std::size_t position) {
                 return has_host_tensor(arguments.subspan(position, 1));
               }));
    for (const std::size_t position : function_.written_) {
      staging.copy_back(position);
    }
    staging.bring_to_host(results);
    return results;
  }

  std::vector<Datum> enter(std::span<const Datum> arguments) {
    std::int64_t* result_words = argument_words_;
    for (const Datum& argument : arguments) {
      result_words = write_words(argument, result_words);
    }
    if (const std::int32_t status =
            function_.code_->entry()(&context_, argument_words_, result_words)) {
      if (gpu_ && context_.caller != nullptr) {
        context_.caller->abandon_collectives(context_);
      }
      fail(function_.code_->interface().failures[static_cast<std::size_t>(status - 1)]);
    }
    std::vector<Datum> results = read_results(result_words, arguments);
    if (workspace_->released_twice()) {
      throw std::logic_error("compiled code freed a buffer twice");
    }
    return results;
  }

  [[noreturn]] void fail(const jit::Failure& failure) {
    const std::string cause = gpu_ ? gpu_->cause_of(failure) : "";
    std::string message =
        fmt::format(fmt::runtime(failure.message), context_.details[0], context_.details[1]) +
        cause;
    if (const auto needed = workspace_->refused_bytes()) {
      message = fmt::format("the call needs at least {} bytes, but memory_limit is {}", *needed,
                            function_.options_.memory_limit.value_or(0));
    }
    message = function_.source_->render(failure.location, message);
    if (failure.kind == jit::Failure::Kind::arguments) {
      throw ArgumentError(message);
    }
    throw RunError(message);
  }

  std::vector<Datum> read_results(const std::int64_t* words, std::span<const Datum> arguments) {
    std::vector<Datum> results;
    results.reserve(function_.result_types_.size());
    std::vector<Tensor*> homeless;
    for (const ResultType& type : function_.result_types_) {
      if (!type.is_tensor) {
        results.push_back(scalar_of(type.dtype, *words++));
        continue;
      }
      auto* block = std::bit_cast<runtime::Block*>(words[0]);
      auto& tensor = std::get<Tensor>(results.emplace_back(
          std::in_place_type<Tensor>, type.dtype, std::bit_cast<void*>(words[1]),
          std::span(words + 2, type.rank), std::span(words + 2 + type.rank, type.rank),
          block != nullptr ? workspace_->hand_over(*block) : nullptr, function_.device_));
      words += 2 + 2 * type.rank;
      if (block == nullptr && !adopt_argument(tensor, arguments)) {
        homeless.push_back(&tensor);
      }
    }
    if (!homeless.empty()) {
      copy_out(std::move(homeless));
    }
    return results;
  }

  static bool adopt_argument(Tensor& result, std::span<const Datum> arguments) {
    const ByteRange range = byte_range(result);
    for (const Datum& argument : arguments) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      const ByteRange outer = tensor != nullptr ? byte_range(*tensor) : ByteRange();
      if (outer.overlaps(range) && outer.begin <= range.begin && range.end <= outer.end) {
        result = {result.dtype(),   result.data(),   result.shape(),
                  result.strides(), tensor->owner(), result.device()};
        return true;
      }
    }
    return false;
  }

  // These lie in the arena or in a constant, which the caller may not have. Those that overlap are
  // copied together, and so still do.
  void copy_out(std::vector<Tensor*> tensors) {
    for (const auto& [range, members] : clusters_of(std::move(tensors))) {
      context_.details[0] = static_cast<std::int64_t>(range.bytes());
      runtime::Block* block = workspace_->allocate(context_.details[0], false);
      if (block == nullptr) {
        fail({jit::Failure::Kind::memory, {}, "out of memory: a result needs {0} bytes"});
      }
      copy_bytes(block->data, range);
      for (Tensor* tensor : members) {
        *tensor = relocated(*tensor, range, block->data, workspace_->hand_over(*block),
                            function_.device_);
      }
    }
  }

  void copy_bytes(void* to, ByteRange range) {
    const auto* from = std::bit_cast<const void*>(range.begin);
    if (range.bytes() > 0 && gpu_) {
      runtime::cuda::driver().copy(to, from, range.bytes(), gpu_->queue().stream_for_launch());
    } else if (range.bytes() > 0) {
      std::memcpy(to, from, range.bytes());
    }
  }

  const NativeFunction& function_;
  Stats& stats_;
  // Freed only once the GPU's side has issued the work that reads it.
  std::optional<Staging> staging_;
  std::optional<GpuCall> gpu_;
  std::unique_ptr<runtime::Workspace> host_workspace_;
  runtime::Workspace* workspace_;
  runtime::Context context_;
  std::int64_t* argument_words_;
  bool succeeded_ = false;
};

NativeFunction::NativeFunction(const ir::Function& lowered, const Options& options)
    : options_(options), device_(device_named(options.device)), source_(lowered.source()) {
  const bool is_observed = options.cross_check || options.profile;
  if (is_observed) {
    lowered_ = ir::clone(lowered);
  }
  if (device_.is_cpu()) {
    code_ = std::make_unique<jit::Code>(lowered, options.alloca_lowering, 0, options.threads,
                                        is_observed);
    for (const Tensor& weight : code_->interface().weights) {
      weights_.push_back(weight.data());
    }
  } else {
    runtime::cuda::Gpu& gpu = open_gpu(device_);
    code_ = std::make_unique<jit::Code>(lowered, options.alloca_lowering, gpu.architecture(),
                                        options.threads, is_observed);
    gpu_ = std::make_unique<GpuFunction>(gpu, code_->interface(), source_, options.cuda);
    weights_ = gpu_->weight_addresses();
  }
  for (const ir::Parameter& parameter : lowered.parameters()) {
    argument_words_ += 1 + 2 * parameter.declared.shape.size();
    if (parameter.inout) {
      written_.push_back(static_cast<std::size_t>(parameter.value->index));
    }
  }
  for (const ir::Annotation& type : lowered.result_types()) {
    result_types_.push_back({type.dtype, type.is_tensor, type.shape.size()});
    result_words_ += 2 + 2 * type.shape.size();
  }
}

NativeFunction::~NativeFunction() {
  // The embedder's allocator should not stay in use for the sake of code that is gone.
  if (options_.allocator != nullptr) {
    runtime::release_workspaces(options_.allocator.get());
    runtime::cuda::release_queues(options_.allocator.get());
  }
}

std::vector<Datum> NativeFunction::call(std::span<const Datum> arguments,
                                        const CallOptions& options, Stats& stats,
                                        runtime::Caller* caller) const {
  return Call(*this, options, stats, caller).run(arguments);
}

void NativeFunction::check_calls(bool wait) const {
  if (gpu_ != nullptr) {
    gpu_->check_calls(wait);
  }
}

void NativeFunction::count_weights(WeightBytes& bytes) const {
  for (std::size_t index = 0; index < weights_.size(); ++index) {
    const Tensor& weight = code_->interface().weights[index];
    bytes.add(weight.data(), weight);
    bytes.add(weights_[index], weight);
  }
}

std::int64_t NativeFunction::kernel_count() const { return code_->interface().kernel_count; }

}  // namespace hostjit
