// NumPy's arrays and scalars, through its C API.
#pragma once

#include <optional>

#include "argument.hpp"

namespace hostjit::python {

// Must come before any other function here.
void import_numpy();

// Nothing unless `value` is a NumPy array or scalar. Throws `Unusable`.
std::optional<Tensor> view_numpy(nb::handle value, Origin& origin);

// A Python number or NumPy scalar as the IR scalar of this dtype. Throws `Unusable`.
Datum read_scalar(nb::handle value, DType dtype);

nb::object scalar_to_python(const Datum& scalar);

// `origin` is that of the argument which `tensor` aliases, or null. Throws `Unusable`.
nb::object to_numpy(const Tensor& tensor, const Origin* origin);

}  // namespace hostjit::python
