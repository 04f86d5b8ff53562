#include "engine/staging.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/gpu_function.hpp"
#include "hostjit/device.hpp"

namespace hostjit {
namespace {

namespace cuda = runtime::cuda;

// A copy starts as far past a multiple of this as its source does, so every element stays aligned.
constexpr std::uintptr_t widest_element = 8;

bool is_tensor_on(const Datum& datum, bool host) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr && tensor->device().is_cpu() == host;
}

// Makes the tensors views of a copy on the device. Unless the caller is sure to wait for the
// stream, the bytes go through pageable memory: only that has been read when the driver returns.
void upload(const Cluster& cluster, const cuda::Gpu& gpu, Stream stream, bool will_wait) {
  const ByteRange range = cluster.range;
  std::shared_ptr<void> memory;
  std::byte* start = nullptr;
  if (range.bytes() > 0) {
    const std::uintptr_t lead = range.begin % widest_element;
    memory = gpu.allocate_shared(static_cast<std::int64_t>(lead + range.bytes()), stream);
    start = static_cast<std::byte*>(memory.get()) + lead;
    const auto* source = std::bit_cast<const std::byte*>(range.begin);
    const std::vector<std::byte> pageable(source, source + (will_wait ? 0 : range.bytes()));
    cuda::driver().upload(start, will_wait ? source : pageable.data(), range.bytes(), stream);
  }
  for (Tensor* tensor : cluster.tensors) {
    // An owner of its own, by which a result tells which argument it is a view of.
    const auto holder = std::make_shared<std::shared_ptr<void>>(memory);
    *tensor = relocated(*tensor, range, start, holder, gpu.device());
  }
}

// Makes the tensors views of a copy on the host, once the stream has come that far.
void download(const Cluster& cluster, Stream stream) {
  const ByteRange range = cluster.range;
  const std::uintptr_t lead = range.begin % widest_element;
  const Tensor memory =
      Tensor::empty(DType::u8, std::array{static_cast<std::int64_t>(lead + range.bytes())});
  std::byte* start = static_cast<std::byte*>(memory.data()) + lead;
  if (range.bytes() > 0) {
    cuda::driver().download(start, std::bit_cast<const void*>(range.begin), range.bytes(), stream);
    cuda::driver().wait_for_stream(stream);
  }
  for (Tensor* tensor : cluster.tensors) {
    *tensor = relocated(*tensor, range, start, memory.owner(), {});
  }
}

// For two host tensors of equal strides. What lies between the elements is not the call's to write.
void copy_elements(const Tensor& layout, std::size_t dim, std::byte* to, const std::byte* from) {
  const std::int64_t element = size_of(layout.dtype());
  if (dim == layout.rank() || (dim == 0 && layout.is_dense())) {
    std::memcpy(to, from,
                static_cast<std::size_t>(element * (dim == 0 ? layout.element_count() : 1)));
    return;
  }
  for (std::int64_t index = 0; index < layout.shape()[dim]; ++index) {
    const std::int64_t offset = index * layout.strides()[dim] * element;
    copy_elements(layout, dim + 1, to + offset, from + offset);
  }
}

}  // namespace

bool are_on_host(std::span<const Datum> arguments) {
  return std::ranges::none_of(arguments,
                              [](const Datum& each) { return is_tensor_on(each, false); });
}

bool has_host_tensor(std::span<const Datum> arguments) {
  return std::ranges::any_of(arguments, [](const Datum& each) { return is_tensor_on(each, true); });
}

Staging::Staging(const cuda::Gpu& gpu, Stream stream, std::span<const Datum> arguments)
    : stream_(stream), given_(arguments), staged_(arguments.begin(), arguments.end()) {
  std::vector<Tensor*> tensors;
  for (Datum& argument : staged_) {
    if (is_tensor_on(argument, true)) {
      tensors.push_back(&std::get<Tensor>(argument));
    }
  }
  for (const Cluster& cluster : clusters_of(std::move(tensors))) {
    upload(cluster, gpu, stream, are_on_host(arguments));
  }
}

void Staging::copy_back(std::size_t position) const {
  const auto& given = std::get<Tensor>(given_[position]);
  if (given.device().is_cpu() && given.element_count() > 0) {
    Tensor written = std::get<Tensor>(staged_[position]);
    download({byte_range(written), {&written}}, stream_);
    copy_elements(given, 0, static_cast<std::byte*>(given.data()),
                  static_cast<const std::byte*>(written.data()));
  }
}

void Staging::bring_to_host(std::vector<Datum>& results) const {
  const bool all = are_on_host(given_);
  std::vector<Tensor*> fresh;
  for (Datum& result : results) {
    auto* tensor = std::get_if<Tensor>(&result);
    if (tensor == nullptr) {
      continue;
    }
    const auto source = std::ranges::find_if(staged_, [&](const Datum& argument) {
      const auto* copy = std::get_if<Tensor>(&argument);
      return copy != nullptr && copy->owner() != nullptr && copy->owner() == tensor->owner();
    });
    const Datum* original = source != staged_.end()
                                ? &given_[static_cast<std::size_t>(source - staged_.begin())]
                                : nullptr;
    if (original != nullptr && is_tensor_on(*original, true)) {
      const auto& argument = std::get<Tensor>(*original);
      *tensor = relocated(*tensor, byte_range(std::get<Tensor>(*source)),
                          std::bit_cast<void*>(byte_range(argument).begin), argument.owner(), {});
    } else if (all) {
      fresh.push_back(tensor);
    }
  }
  for (const Cluster& cluster : clusters_of(std::move(fresh))) {
    download(cluster, stream_);
  }
}

Tensor copy_to(const Tensor& tensor, Device device, Stream stream) {
  Tensor copy = tensor;
  if (!copy.device().is_cpu()) {
    const cuda::Gpu::Scope scope(open_gpu(copy.device()));
    download({byte_range(copy), {&copy}}, stream);
  } else if (device.is_cpu()) {
    const ByteRange range = byte_range(copy);
    const Tensor bytes = Tensor(DType::u8, std::bit_cast<void*>(range.begin),
                                std::array{static_cast<std::int64_t>(range.bytes())})
                             .clone();
    copy = relocated(copy, range, bytes.data(), bytes.owner(), {});
  }
  if (!device.is_cpu()) {
    const cuda::Gpu& gpu = open_gpu(device);
    const cuda::Gpu::Scope scope(gpu);
    // A stream belongs to one device, which is the source's if that is another GPU.
    Stream used = tensor.device().is_cpu() || tensor.device() == device ? stream : nullptr;
    const Tensor source = copy;
    upload({byte_range(copy), {&copy}}, gpu, used, true);
    cuda::driver().wait_for_stream(used);
  }
  return copy;
}

void synchronize(Device device, Stream stream) {
  if (!device.is_cpu()) {
    const cuda::Gpu::Scope scope(open_gpu(device));
    cuda::driver().wait_for_stream(stream);
  }
}

}  // namespace hostjit
