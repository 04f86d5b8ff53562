#include "dlpack_arrays.hpp"

#include <algorithm>
#include <array>

namespace hostjit::python {
namespace {

DType dtype_of(DLDataType type) {
  const auto found = detail::find_dtype([&](const auto& each) {
    return each.dlpack_code == type.code && 8 * each.bytes == type.bits && type.lanes == 1;
  });
  if (!found) {
    constexpr std::array kinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    const std::string kind = type.code < kinds.size() ? kinds[type.code] : "float";
    const std::string lanes = type.lanes == 1 ? "" : "x" + std::to_string(type.lanes);
    refuse_dtype(kind + std::to_string(type.bits) + lanes);
  }
  return *found;
}

Device device_of(DLDevice device) {
  // Pinned memory is host memory too.
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return {};
  }
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return {Device::Kind::cuda, device.device_id};
  }
  throw Unusable("is on DLPack device type " + std::to_string(device.device_type) +
                 ", but hostjit runs on the CPU and on CUDA");
}

nb::object request_capsule(nb::handle value, Stream stream) {
  nb::dict keywords;
  if (nb::hasattr(value, "__dlpack_device__")) {
    const int type = nb::cast<int>(nb::int_(value.attr("__dlpack_device__")()[0]));
    if (type == kDLCUDA || type == kDLCUDAManaged) {
      // The producer makes this stream wait for it. The legacy stream is spelled 1, never 0.
      keywords["stream"] = std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(stream), 1);
    }
  }
  try {
    return value.attr("__dlpack__")(
        nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
        **keywords);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
  }
  // Producers from before DLPack 1.0 take no version.
  return value.attr("__dlpack__")(**keywords);
}

template <typename Content>
Content* open_capsule(nb::handle capsule, const char* name) {
  const bool is_valid = PyCapsule_IsValid(capsule.ptr(), name) != 0;
  return is_valid ? static_cast<Content*>(PyCapsule_GetPointer(capsule.ptr(), name)) : nullptr;
}

struct Export {
  Tensor tensor;
  PyObject* keeper;
  DLManagedTensorVersioned managed{.dl_tensor = {.device = {kDLCPU, 0}}};
};

// May run on any thread, and after Python has ended.
void delete_export(DLManagedTensorVersioned* managed) {
  const std::unique_ptr<Export> exported(static_cast<Export*>(managed->manager_ctx));
  if (exported->keeper != nullptr && Py_IsInitialized() != 0) {
    const GilHeld held;
    Py_DECREF(exported->keeper);
  }
}

}  // namespace

Tensor view_dlpack(const DLTensor& tensor, Origin& origin) {
  const Device device = device_of(tensor.device);
  const DType dtype = dtype_of(tensor.dtype);
  check_rank(tensor.ndim);
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  origin.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  Tensor view = borrow(dtype, {tensor.shape, rank},
                       {tensor.strides, tensor.strides == nullptr ? 0 : rank}, origin, device);
  if (tensor.data == nullptr && view.element_count() != 0) {
    throw Unusable("has no memory of its own");
  }
  if ((reinterpret_cast<std::uintptr_t>(origin.data) & (tensor.dtype.bits / 8U - 1)) != 0) {
    throw Unusable("is not aligned for its dtype: pass a copy");
  }
  return view;
}

Tensor view_through_protocol(nb::handle value, Origin& origin, Stream stream) {
  if (!nb::hasattr(value, "__dlpack__")) {
    throw Unusable("must be a NumPy, torch or DLPack array, but has the type " + type_of(value));
  }
  try {
    // The capsule is left unconsumed, so it releases the array when it goes.
    origin.keeper = request_capsule(value, stream);
  } catch (nb::python_error& error) {
    refuse_export(error);
  }
  if (const auto* old = open_capsule<DLManagedTensor>(origin.keeper, "dltensor")) {
    return view_dlpack(old->dl_tensor, origin);
  }
  const auto* managed = open_capsule<DLManagedTensorVersioned>(origin.keeper, "dltensor_versioned");
  if (managed == nullptr || managed->version.major != DLPACK_MAJOR_VERSION) {
    throw Unusable("has a __dlpack__ that gives no DLPack 1 capsule");
  }
  // A write to a copy would be lost.
  origin.is_read_only =
      (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  return view_dlpack(managed->dl_tensor, origin);
}

const DLPackExchangeAPI* exchange_api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const auto* header = open_capsule<DLPackExchangeAPIHeader>(capsule, "dlpack_exchange_api");
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

DLManagedTensorVersioned* export_dlpack(const Tensor& tensor, nb::object keeper) {
  auto* exported = new Export{tensor, keeper.release().ptr()};
  const bool on_host = tensor.device().is_cpu();
  exported->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = exported,
      .deleter = delete_export,
      // An empty tensor's address need not be one of the device's.
      .dl_tensor = {.data = on_host || tensor.element_count() > 0 ? tensor.data() : nullptr,
                    .device = {on_host ? kDLCPU : kDLCUDA, tensor.device().index},
                    .ndim = static_cast<std::int32_t>(tensor.rank()),
                    .dtype = DLDataType{detail::info(tensor.dtype()).dlpack_code,
                                        static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1},
                    .shape = const_cast<std::int64_t*>(exported->tensor.shape().data()),
                    .strides = const_cast<std::int64_t*>(exported->tensor.strides().data())}};
  return &exported->managed;
}

void refuse_export(nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) {
    throw std::move(error);
  }
  // PyTorch follows its first line with a C++ stack trace.
  const std::string reason = nb::str(error.value()).c_str();
  throw Unusable("cannot be shared through DLPack: " + reason.substr(0, reason.find('\n')));
}

}  // namespace hostjit::python
