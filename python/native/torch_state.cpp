#include "torch_state.hpp"

#include <dlfcn.h>

namespace hostjit::python {

namespace nb = nanobind;

std::optional<TorchState> TorchState::find(nb::handle module) {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) {
    return std::nullopt;
  }
  TorchState state;
  const auto bind = [&]<typename Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    return function != nullptr;
  };
  if (!bind(state.is_grad_enabled_, "_ZN3c108GradMode10is_enabledEv") ||
      !bind(state.is_autocast_enabled_,
            "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE") ||
      !bind(state.is_neg_, "_ZN2at6native6is_negERKNS_6TensorE")) {
    return std::nullopt;
  }
  // An `at::Tensor` is one pointer, which Python shows as `_cdata`.
  const nb::object sample = module.attr("Tensor")();
  const bool is_as_expected = *static_cast<const std::uintptr_t*>(payload_of(sample)) ==
                              nb::cast<std::uintptr_t>(sample.attr("_cdata"));
  return is_as_expected ? std::optional(state) : std::nullopt;
}

}  // namespace hostjit::python
