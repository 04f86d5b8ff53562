#include "api/c/values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "api/c/boundary.hpp"
#include "hostjit/error.hpp"

namespace hostjit::c {
namespace {

[[noreturn]] void refuse(std::string_view name, std::string_view complaint) {
  throw ArgumentError(fmt::format("{} {}", name, complaint));
}

DType read_dtype(DLDataType type, std::string_view name) {
  const auto dtype = detail::find_dtype([&](const auto& each) {
    return each.dlpack_code == type.code && 8 * each.bytes == type.bits && type.lanes == 1;
  });
  if (dtype) {
    return *dtype;
  }
  refuse(name, fmt::format("has a dtype that hostjit lacks: code {}, {} bits, {} lanes", type.code,
                           type.bits, type.lanes));
}

Device read_device(const DLDevice& device, std::string_view name) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return {};
  }
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged) {
    refuse(name, fmt::format("is on DLPack's device type {}, which is not the CPU or CUDA",
                             static_cast<int>(device.device_type)));
  }
  return {Device::Kind::cuda, device.device_id};
}

struct Gift {
  Datum datum;
  DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
};

}  // namespace

DLDataType to_dlpack(DType dtype) {
  return {detail::info(dtype).dlpack_code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

Tensor read_tensor(const DLTensor* tensor, std::string_view name) {
  if (tensor == nullptr) {
    refuse(name, "is null");
  }
  const auto rank = static_cast<std::size_t>(tensor->ndim);
  if (rank > max_rank) {
    refuse(name, fmt::format("has rank {}, but it must be from 0 to {}", tensor->ndim, max_rank));
  }
  if (rank > 0 && tensor->shape == nullptr) {
    refuse(name, "has no shape");
  }
  auto* data = static_cast<std::byte*>(tensor->data);
  Tensor view(read_dtype(tensor->dtype, name), data != nullptr ? data + tensor->byte_offset : data,
              {tensor->shape, rank}, {tensor->strides, tensor->strides != nullptr ? rank : 0}, {},
              read_device(tensor->device, name));
  if (data == nullptr && view.element_count() > 0) {
    refuse(name, "has no data");
  }
  return view;
}

Datum read_value(const hostjit_value& value, std::string_view name) {
  switch (value.kind) {
    case HOSTJIT_TENSOR:
      return read_tensor(value.as.tensor, name);
    case HOSTJIT_I64:
      return value.as.i64;
    case HOSTJIT_F64:
      return value.as.f64;
    case HOSTJIT_BOOL:
      return value.as.boolean;
  }
  refuse(name, "has a kind that is no hostjit_kind");
}

std::map<std::string, Tensor, std::less<>> read_named(const hostjit_named_tensor* tensors,
                                                      std::size_t count) {
  std::map<std::string, Tensor, std::less<>> named;
  for (const hostjit_named_tensor& each : items(tensors, count, "the list of tensors")) {
    const std::string label =
        fmt::format("the tensor '{}'", required(each.name, "a tensor's name"));
    if (!named.emplace(each.name, read_tensor(each.tensor, label)).second) {
      refuse(label, "is given twice");
    }
  }
  return named;
}

DLDevice to_dlpack(Device device) { return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index}; }

hostjit_value lend(const Datum& datum, DLTensor& room) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    room = {.data = tensor->data(),
            .device = to_dlpack(tensor->device()),
            .ndim = static_cast<int>(tensor->rank()),
            .dtype = to_dlpack(tensor->dtype()),
            .shape = const_cast<std::int64_t*>(tensor->shape().data()),
            .strides = const_cast<std::int64_t*>(tensor->strides().data())};
    return {HOSTJIT_TENSOR, {.tensor = &room}};
  }
  if (const auto* integer = std::get_if<std::int64_t>(&datum)) {
    return {HOSTJIT_I64, {.i64 = *integer}};
  }
  const auto* real = std::get_if<double>(&datum);
  return real != nullptr ? hostjit_value{HOSTJIT_F64, {.f64 = *real}}
                         : hostjit_value{HOSTJIT_BOOL, {.boolean = std::get<bool>(datum)}};
}

hostjit_value give(Datum datum) {
  if (!std::holds_alternative<Tensor>(datum)) {
    DLTensor unused;
    return lend(datum, unused);
  }
  auto* gift = new Gift{std::move(datum)};
  gift->managed.manager_ctx = gift;
  gift->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Gift*>(self->manager_ctx);
  };
  hostjit_value value = lend(gift->datum, gift->managed.dl_tensor);
  value.owner = &gift->managed;
  return value;
}

}  // namespace hostjit::c

void hostjit_values_release(hostjit_value* values, size_t count) {
  for (hostjit_value& value : std::span(values, values != nullptr ? count : 0)) {
    if (DLManagedTensor* owner = std::exchange(value.owner, nullptr)) {
      owner->deleter(owner);
    }
  }
}
