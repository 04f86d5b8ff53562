#include "torch_state.hpp"

#include <dlfcn.h>

namespace hostjit::python {

namespace nb = nanobind;

nb::module_ torch_compat() { return nb::module_::import_("hostjit._torch.compat"); }

std::optional<TorchState> TorchState::find() {
  const nb::module_ compat = torch_compat();
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) {
    return std::nullopt;
  }
  TorchState state;
  const auto bind = [&]<typename Pointer>(Pointer& function, const char* name) {
    const nb::str symbol(compat.attr("CXX_SYMBOLS")[name]);
    function = reinterpret_cast<Pointer>(dlsym(library, symbol.c_str()));
    return function != nullptr;
  };
  if (!bind(state.is_grad_enabled_, "is_grad_enabled") ||
      !bind(state.is_autocast_enabled_, "is_autocast_enabled") || !bind(state.is_neg_, "is_neg")) {
    return std::nullopt;
  }
  // An `at::Tensor` is one pointer.
  const nb::object sample = nb::module_::import_("torch").attr("Tensor")();
  const bool is_as_expected = *static_cast<const std::uintptr_t*>(payload_of(sample)) ==
                              nb::cast<std::uintptr_t>(compat.attr("address_of")(sample));
  return is_as_expected ? std::optional(state) : std::nullopt;
}

}  // namespace hostjit::python
