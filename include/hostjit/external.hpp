// An embedder's own functions and kernels, which a program declares with `extern` and reaches with
// `call` and `launch`. They are given in `Options`, by name.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

// One run of a `call`. The tensors own nothing, and are valid until the function returns or, on a
// GPU, for work that it queues on `stream`.
struct ExternalCall {
  // Row-major, unless the declaration says `strided`. Only `inout` ones may be written, and those
  // overlap no other.
  std::span<const Datum> arguments;
  // One for each declared result: a tensor to fill, or a scalar to assign.
  std::span<Datum> results;
  Device device;
  Stream stream;
  std::span<const Parameter> parameters;  // as declared
};

// Runs on the thread that called the executable (in a `stream_for`, on any of that call's), and so
// perhaps on many at once. If it throws, the call fails with a `RunError` that has the exception's
// message, and nests the exception.
using ExternalFunction = std::function<void(const ExternalCall& call)>;

// The kernel's parameters are the declared ones, then the results that are new tensors. A tensor is
// a pointer; a scalar is narrowed to the width that the PTX declares.
struct ExternalKernel {
  std::string ptx;
  std::string entry;  // by default, the declared name
};

}  // namespace hostjit
