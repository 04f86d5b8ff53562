// Lets a function for a GPU take host tensors: copies them in, and copies back what the call wrote.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/strides.hpp"
#include "runtime/cuda/gpu.hpp"

namespace hostjit {

// Whether the call's results belong on the host: no tensor argument is on a device.
bool are_on_host(std::span<const Datum> arguments);
bool has_host_tensor(std::span<const Datum> arguments);

// Copies keep strides and overlaps, so the call sees what it would on the CPU.
class Staging {
 public:
  Staging(const runtime::cuda::Gpu& gpu, Stream stream, std::span<const Datum> arguments);

  std::span<const Datum> arguments() const { return staged_; }

  // These wait for the stream.
  void copy_back(std::size_t position) const;
  // A result that is a view of a host argument's copy becomes that view of the argument.
  void bring_to_host(std::vector<Datum>& results) const;

 private:
  Stream stream_;
  std::span<const Datum> given_;
  std::vector<Datum> staged_;
};

}  // namespace hostjit
