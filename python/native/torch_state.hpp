// Three questions that each call has for PyTorch, put to its C++ library. Through Python they take
// a fifth of a tiny call.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "hostjit/tensor.hpp"

namespace hostjit::python {

// The one module that knows PyTorch's private names.
nanobind::module_ torch_compat();

class TorchState {
 public:
  // Nothing if this PyTorch lacks the functions, or lays its tensors out in another way.
  static std::optional<TorchState> find();

  bool is_grad_enabled() const { return is_grad_enabled_(); }
  bool is_autocast_enabled(Device device) const {
    return is_autocast_enabled_(device.is_cpu() ? 0 : 1);
  }
  bool is_neg(nanobind::handle tensor) const { return is_neg_(payload_of(tensor)); }

 private:
  // A `THPVariable` has an `at::Tensor` right after its header.
  static const void* payload_of(nanobind::handle tensor) { return tensor.ptr() + 1; }

  bool (*is_grad_enabled_)() = nullptr;
  bool (*is_autocast_enabled_)(std::int8_t device_type) = nullptr;
  bool (*is_neg_)(const void* tensor) = nullptr;
};

}  // namespace hostjit::python
