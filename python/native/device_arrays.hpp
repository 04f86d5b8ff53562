// Arrays on a GPU for callers who have no torch tensors.
#pragma once

#include "argument.hpp"

namespace hostjit::python {

// A `hostjit.DeviceArray`. `origin` is that of the argument which `tensor` aliases, or null.
nb::object to_device_array(const Tensor& tensor, const Origin* origin);

void define_device_arrays(nb::module_& module);

}  // namespace hostjit::python
