#include "runtime/cuda/gpu.hpp"

#include <algorithm>
#include <limits>

namespace hostjit::runtime::cuda {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<Gpu*> gpus;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

int device_count() {
  int count = 0;
  driver().device_count(&count);
  return count;
}

int device_at(int index) {
  int device = 0;
  driver().device(&device, index);
  return device;
}

int architecture_of(int device) {
  int major = 0;
  int minor = 0;
  driver().device_attribute(&major, attribute_capability_major, device);
  driver().device_attribute(&minor, attribute_capability_minor, device);
  return 10 * major + minor;
}

std::string describe_device(int index) {
  const int device = device_at(index);
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  driver().device_name(name.data(), name.size() - 1, device);
  driver().device_memory(&bytes, device);
  return "cuda:" + std::to_string(index) + " " + name.data() + " (sm_" +
         std::to_string(architecture_of(device)) + ", " + std::to_string(bytes >> 20) + " MiB)";
}

}  // namespace

void Destroy::operator()(Handle handle) const noexcept {
  gpu->clean_up([&] { (*function)(handle); });
}

Gpu& Gpu::get(int index) {
  driver();
  const std::scoped_lock lock(registry().mutex);
  std::vector<Gpu*>& gpus = registry().gpus;
  const auto found = std::ranges::find(gpus, index, &Gpu::index_);
  return found != gpus.end() ? **found : *gpus.emplace_back(new Gpu(index));
}

std::vector<Gpu*> Gpu::in_use() {
  if (is_forked()) {
    return {};
  }
  const std::scoped_lock lock(registry().mutex);
  return registry().gpus;
}

Gpu::Gpu(int index) : index_(index) {
  if (const int count = device_count(); index < 0 || index >= count) {
    throw Error("this machine has " + std::to_string(count) + (count == 1 ? " GPU" : " GPUs"));
  }
  const int device = device_at(index);
  architecture_ = architecture_of(device);
  driver().retain_context(&context_, device);
  const Scope scope(*this);
  stream_ = new_stream();
  const PoolProperties properties{.device = index};
  driver().create_pool(&pool_, &properties);
  // By default each synchronisation would give the pool's idle memory back.
  std::uint64_t threshold = std::numeric_limits<std::uint64_t>::max();
  driver().set_pool_attribute(pool_, pool_release_threshold, &threshold);
}

Gpu::Scope::Scope(const Gpu& gpu) {
  const Driver& functions = driver();
  Handle current = nullptr;
  functions.current_context(&current);
  if (current != gpu.context_) {
    functions.push_context(gpu.context_);
    pushed_ = &functions;
  }
}

Gpu::Scope::~Scope() {
  if (pushed_ != nullptr) {
    // It can fail only once the driver has shut down.
    Handle popped = nullptr;
    pushed_->pop_context.unchecked()(&popped);
  }
}

Owned Gpu::new_event() const {
  Handle event = nullptr;
  driver().create_event(&event, event_without_timing);
  return {event, {this, &driver().destroy_event}};
}

Owned Gpu::new_stream() const {
  Handle stream = nullptr;
  driver().create_stream(&stream, stream_non_blocking);
  return {stream, {this, &driver().destroy_stream}};
}

void* Gpu::allocate(std::int64_t bytes, Stream stream) const {
  void* memory = nullptr;
  driver().allocate(&memory, static_cast<std::size_t>(bytes), pool_, stream);
  return memory;
}

void Gpu::free(void* memory, Stream stream) const {
  // This may be another thread, whose own stream that handle would mean. The legacy stream waits
  // for those of all threads.
  const bool per_thread = reinterpret_cast<std::uintptr_t>(stream) == per_thread_stream;
  if (stream != nullptr && !per_thread && is_capturing(stream)) {
    const std::scoped_lock lock(deferring_);
    deferred_.emplace(stream, memory);
    return;
  }
  driver().free(memory, per_thread ? nullptr : stream);
}

void Gpu::free_deferred(Stream stream) const {
  const std::scoped_lock lock(deferring_);
  while (const auto entry = deferred_.extract(stream)) {
    driver().free(entry.mapped(), stream);
  }
}

std::shared_ptr<void> Gpu::allocate_shared(std::int64_t bytes, Stream stream) const {
  return {allocate(bytes, stream),
          [this, stream](void* memory) { clean_up([&] { free(memory, stream); }); }};
}

std::shared_ptr<void> Gpu::allocate_lasting(std::int64_t bytes, const void* contents) const {
  std::shared_ptr<void> memory = allocate_shared(bytes, own_stream());
  if (contents != nullptr) {
    driver().upload(memory.get(), contents, static_cast<std::size_t>(bytes), own_stream());
  }
  driver().wait_for_stream(own_stream());
  return memory;
}

void Gpu::trim() const {
  // The pool keeps what it has not yet seen to be free.
  driver().wait_for_stream(own_stream());
  driver().trim_pool(pool_, 0);
}

bool is_capturing(Stream stream) {
  int status = 0;
  driver().is_capturing(stream, &status);
  return status != 0;
}

bool has_finished(const Owned& event) {
  const int status = driver().query_event.unchecked()(event.get());
  if (status != error_not_ready) {
    driver().query_event.check(status);
  }
  return status == 0;
}

std::string describe_gpus() {
  try {
    std::string text;
    for (int index = 0, count = device_count(); index < count; ++index) {
      text += describe_device(index) + "; ";
    }
    int version = 0;
    driver().version(&version);
    return (text.empty() ? "none; " : text) + "the driver is for CUDA " +
           std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  } catch (const Error& error) {
    return std::string("none: ") + error.what();
  }
}

}  // namespace hostjit::runtime::cuda
