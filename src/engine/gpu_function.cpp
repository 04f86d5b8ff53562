#include "engine/gpu_function.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "base/log.hpp"
#include "base/strides.hpp"
#include "hostjit/device.hpp"

namespace hostjit {
namespace {

namespace cuda = runtime::cuda;

constexpr std::string_view earlier_call = "in an earlier call on the GPU, ";

// A weight is on a device once, however many functions and variants use it.
std::shared_ptr<void> on_device(cuda::Gpu& gpu, const Tensor& weight) {
  struct Copy {
    Tensor weight;  // keeps the key from meaning another
    std::shared_ptr<void> memory;
  };
  struct Registry {
    std::mutex mutex;
    std::map<std::tuple<int, const void*, std::size_t>, std::weak_ptr<Copy>> copies;
    std::size_t sweep_at = 0;
  };
  static Registry& registry = *new Registry;

  const std::size_t bytes = byte_range(weight).bytes();
  if (bytes == 0) {
    return nullptr;
  }
  if (weight.device() == gpu.device()) {
    return weight.owner();
  }
  const std::scoped_lock lock(registry.mutex);
  if (registry.copies.size() >= registry.sweep_at) {
    std::erase_if(registry.copies, [](const auto& entry) { return entry.second.expired(); });
    registry.sweep_at = 2 * registry.copies.size() + 64;
  }
  std::weak_ptr<Copy>& known = registry.copies[{gpu.device().index, weight.data(), bytes}];
  std::shared_ptr<Copy> copy = known.lock();
  if (copy == nullptr) {
    const Tensor source = weight.device().is_cpu() ? weight : copy_to(weight, {});
    known = copy = std::make_shared<Copy>(
        Copy{weight, gpu.allocate_lasting(static_cast<std::int64_t>(bytes), source.data())});
  }
  return {copy, copy->memory.get()};
}

std::string text_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

cuda::Gpu& open_gpu(Device device) {
  try {
    return cuda::Gpu::get(device.index);
  } catch (const Error& error) {
    throw ProgramError(
        fmt::format("device '{}' is not available: {}", name_of(device), error.what()));
  }
}

std::shared_ptr<ir::Weight> weight_on_gpu(const Tensor& tensor, const std::string& name) {
  const cuda::Gpu& gpu = open_gpu(tensor.device());
  const cuda::Gpu::Scope scope(gpu);
  const std::size_t bytes = byte_range(tensor).bytes();
  const std::shared_ptr<void> memory =
      gpu.allocate_shared(static_cast<std::int64_t>(bytes), gpu.own_stream());
  cuda::driver().copy(memory.get(), tensor.data(), bytes, gpu.own_stream());
  cuda::driver().wait_for_stream(gpu.own_stream());
  return std::make_shared<ir::Weight>(
      Tensor(tensor.dtype(), memory.get(), tensor.shape(), {}, memory, tensor.device()),
      [](const Tensor& resident) { return copy_to(resident, {}); }, name);
}

GpuFunction::GpuFunction(cuda::Gpu& gpu, const jit::Interface& interface,
                         std::shared_ptr<const ir::Source> source, const CudaOptions& options)
    : gpu_(gpu),
      interface_(interface),
      source_(std::move(source)),
      options_(options),
      status_words_(gpu) {
  const cuda::Gpu::Scope scope(gpu);
  if (interface.has_matmuls) {
    cuda::cublas();
  }
  for (const auto& weight : interface.weights) {
    weights_.push_back(on_device(gpu, weight));
  }
  if (!interface.ptx.empty()) {
    const cuda::Module& module = module_.emplace(gpu, interface.ptx);
    table_.reserve(interface.gpu_kernels.size());
    for (const jit::GpuEntry& each : interface.gpu_kernels) {
      table_.push_back({module.function(each.name), each.name, each.words,
                        each.chain ? table_.data() + *each.chain : nullptr, each.place,
                        each.is_head});
    }
  }
}

GpuFunction::~GpuFunction() {
  gpu_.clean_up([&] {
    cuda::wait_for_queues(gpu_);
    for (const std::int32_t code : status_words_.take_all_failures()) {
      warn(explain(code, earlier_call));
    }
  });
}

std::vector<void*> GpuFunction::weight_addresses() const {
  std::vector<void*> addresses;
  addresses.reserve(weights_.size());
  for (const std::shared_ptr<void>& weight : weights_) {
    addresses.push_back(weight.get());
  }
  return addresses;
}

void GpuFunction::check_calls(bool wait) {
  if (interface_.kernel_failures.empty()) {
    return;
  }
  const cuda::Gpu::Scope scope(gpu_);
  if (const std::int32_t code = status_words_.take_failure(wait)) {
    throw RunError(explain(code, earlier_call));
  }
}

std::string GpuFunction::explain(std::int32_t code, std::string_view prefix) const {
  const jit::Failure& failure = interface_.kernel_failures.at(
      static_cast<std::size_t>(code) / 4 + ((code & runtime::index_out_of_range) != 0 ? 0 : 1));
  return source_->render(failure.location, std::string(prefix) + failure.message);
}

GpuCall::GpuCall(GpuFunction& function, const Options& options, Stream stream)
    : function_(function),
      scope_(function.gpu_),
      queue_(cuda::take_queue(function.gpu_, stream, options.allocator)) {
  function.check_calls(false);
  if (!function.interface_.kernel_failures.empty()) {
    status_ = function.status_words_.take();
  }
  queue_->begin_call(function.table_, function.options_.graphs ? &function.graphs_ : nullptr,
                     function.options_.tf32);
  launcher_ = queue_->launcher(status_ ? status_->code : nullptr, function.options_.thin_rows);
}

GpuCall::~GpuCall() {
  if (!ended_) {
    queue_->end_call();
  }
  function_.gpu_.clean_up([&] {
    if (status_) {
      if (!waited_) {
        queue_->wait();
      }
      function_.status_words_.give_back(std::move(*status_));
    }
  });
}

void GpuCall::finish(bool wait) {
  if (wait || function_.options_.checked) {
    queue_->wait();
    waited_ = true;
    throw_if_a_kernel_failed();
  } else if (status_) {
    queue_->flush();
    function_.status_words_.watch(*status_, queue_->stream());
    status_.reset();
  }
  queue_->end_call();
  ended_ = true;
  if (queue_->failure()) {
    std::rethrow_exception(queue_->failure());
  }
}

std::string GpuCall::cause_of(const jit::Failure& failure) {
  std::string cause = queue_->failure() ? ": " + text_of(queue_->failure()) : "";
  if (status_ && failure.kind != jit::Failure::Kind::arguments) {
    waited_ = function_.gpu_.clean_up([&] { queue_->wait(); });
    throw_if_a_kernel_failed();
  }
  return cause;
}

void GpuCall::throw_if_a_kernel_failed() const {
  if (status_ && *status_->code != 0) {
    throw RunError(function_.explain(*status_->code));
  }
}

}  // namespace hostjit
