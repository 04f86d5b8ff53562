// Moving tensors between the host and a GPU, and waiting for one.
#pragma once

#include <string_view>

#include "hostjit/export.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

// Reads "cpu", "cuda" or "cuda:1", in either letter case. Throws a `ProgramError` for other text;
// does not look whether the device exists.
HOSTJIT_API Device device_named(std::string_view name);

// A copy with the same strides, made in the order of `stream` and finished on return. Device memory
// is freed on that stream, which must outlive it. Throws an `Error`.
HOSTJIT_API Tensor copy_to(const Tensor& tensor, Device device, Stream stream = nullptr);

// Waits for the work on a stream of a GPU; does nothing for the CPU. Throws an `Error`.
HOSTJIT_API void synchronize(Device device, Stream stream = nullptr);

}  // namespace hostjit
