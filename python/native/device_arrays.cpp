#include "device_arrays.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "dlpack_arrays.hpp"
#include "function.hpp"
#include "hostjit/device.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

// The work that fills it is on the legacy default stream.
struct DeviceArray {
  Tensor tensor;
  nb::object keeper;
};

constexpr const char* capsule_name = "dltensor_versioned";

// A consumer renames the capsule when it takes the array.
void delete_unconsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name) != 0) {
    auto* managed =
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, capsule_name));
    managed->deleter(managed);
  }
}

nb::tuple dlpack_device(const DeviceArray& array) {
  return nb::make_tuple(static_cast<int>(kDLCUDA), array.tensor.device().index);
}

nb::object share(const DeviceArray& array, std::optional<std::int64_t> stream,
                 nb::handle max_version, nb::handle device, nb::handle copy) {
  if (max_version.is_none() || nb::cast<int>(max_version[0]) < DLPACK_MAJOR_VERSION ||
      copy.ptr() == Py_True || !(device.is_none() || device.equal(dlpack_device(array)))) {
    throw nb::buffer_error("a DeviceArray is shared only in place, and through DLPack 1 or later");
  }
  // -1 asks for no waiting, and 1 and 2 are ordered behind the legacy stream already.
  if (stream.value_or(1) > 2) {
    const GilReleased released;
    synchronize(array.tensor.device());
  }
  return nb::steal(
      PyCapsule_New(export_dlpack(array.tensor, array.keeper), capsule_name, delete_unconsumed));
}

Tensor copy_without_gil(const Tensor& tensor, Device device) {
  const GilReleased released;
  return copy_to(tensor, device);
}

nb::object copy_to_numpy(const DeviceArray& array) {
  try {
    return to_numpy(copy_without_gil(array.tensor, {}), nullptr);
  } catch (const Unusable& reason) {
    throw ArgumentError(std::string("the array ") + reason.what());
  }
}

DeviceArray to_device(nb::handle value, const std::string& name) {
  const Device device = device_named(name);
  if (device.is_cpu()) {
    throw ArgumentError("to_device needs a GPU; a DeviceArray's numpy() copies it to the host");
  }
  try {
    Origin origin;
    return {copy_without_gil(ArrayReader().view_on_host(value, origin), device)};
  } catch (const Unusable& reason) {
    throw ArgumentError(std::string("the array ") + reason.what());
  }
}

nb::tuple shape_of(const DeviceArray& array) {
  nb::list sizes;
  for (const std::int64_t size : array.tensor.shape()) {
    sizes.append(size);
  }
  return nb::tuple(sizes);
}

}  // namespace

nb::object to_device_array(const Tensor& tensor, const Origin* origin) {
  return nb::cast(DeviceArray{tensor, origin != nullptr ? origin->keeper : nb::object()});
}

void define_device_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", nb::is_final(), nb::is_weak_referenceable(),
                          "An array on a GPU, which other libraries take through DLPack.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro(
          "dtype",
          [](const DeviceArray& array) { return std::string(name_of(array.tensor.dtype())); })
      .def_prop_ro("device",
                   [](const DeviceArray& array) { return name_of(array.tensor.device()); })
      .def("numpy", copy_to_numpy, "A copy on the host, once the work that fills it has finished.")
      .def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", share, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(),
           nb::arg("copy") = nb::none());
  module.def("to_device", to_device, nb::arg("array"), nb::arg("device") = "cuda",
             "Copies an array to a GPU, as a DeviceArray.");
}

}  // namespace hostjit::python
