// The C ABI's values and DLPack's tensors, from and to the library's own.
#pragma once

#include <map>
#include <string>

#include "hostjit/hostjit.h"
#include "hostjit/tensor.hpp"

namespace hostjit::c {

// These own nothing, and throw an `ArgumentError` that starts with `name`.
Tensor read_tensor(const DLTensor* tensor, std::string_view name);
Datum read_value(const hostjit_value& value, std::string_view name);
std::map<std::string, Tensor, std::less<>> read_named(const hostjit_named_tensor* tensors,
                                                      std::size_t count);

DLDataType to_dlpack(DType dtype);
DLDevice to_dlpack(Device device);
// A tensor is described in `room`, which points into `datum`.
hostjit_value lend(const Datum& datum, DLTensor& room);
// A tensor gets an owner.
hostjit_value give(Datum datum);

}  // namespace hostjit::c
