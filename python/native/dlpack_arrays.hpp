// Arrays in DLPack's terms, in and out.
#pragma once

#include <dlpack/dlpack.h>

#include "argument.hpp"

namespace hostjit::python {

// Both throw `Unusable`.
Tensor view_dlpack(const DLTensor& tensor, Origin& origin);
Tensor view_through_protocol(nb::handle value, Origin& origin, Stream stream);

// The table of C functions that an array type offers, or null.
const DLPackExchangeAPI* exchange_api_of(nb::handle type);

// Shares the memory of `tensor`, and holds it and `keeper` until the deleter is called.
DLManagedTensorVersioned* export_dlpack(const Tensor& tensor, nb::object keeper);

// Turns the pending Python exception of an array's producer into `Unusable`.
[[noreturn]] void refuse_export(nb::python_error& error);

}  // namespace hostjit::python
