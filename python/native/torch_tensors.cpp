#include "torch_tensors.hpp"

#include <algorithm>

#include "dlpack_arrays.hpp"

namespace hostjit::python {
namespace {

nb::list to_list(std::span<const std::int64_t> numbers) {
  nb::list list;
  for (const std::int64_t number : numbers) {
    list.append(number);
  }
  return list;
}

// A view that shares the argument's storage and version counter, as one made by PyTorch would.
nb::object view_of_argument(const Tensor& tensor, const Origin& origin) {
  const std::ptrdiff_t bytes =
      static_cast<std::byte*>(tensor.data()) - static_cast<std::byte*>(origin.data);
  const std::int64_t offset = nb::cast<std::int64_t>(origin.keeper.attr("storage_offset")()) +
                              (tensor.element_count() == 0 ? 0 : bytes / size_of(tensor.dtype()));
  return origin.keeper.attr("as_strided")(to_list(tensor.shape()), to_list(tensor.strides()),
                                          offset);
}

}  // namespace

Torch::Torch(nb::handle module, nb::object tensor_type)
    : tensor_type_(std::move(tensor_type)),
      exchange_(exchange_api_of(tensor_type_)),
      state_(TorchState::find()),
      is_grad_enabled_(module.attr("is_grad_enabled")),
      increment_version_(torch_compat().attr("increment_version")),
      is_neg_(tensor_type_.attr("is_neg")),
      requires_grad_(nb::steal(PyUnicode_InternFromString("requires_grad"))),
      is_cuda_(nb::steal(PyUnicode_InternFromString("is_cuda"))),
      forward_ad_(torch_compat().attr("dual_level_place")()[0]),
      dual_level_(torch_compat().attr("dual_level_place")()[1]) {}

std::optional<Torch> Torch::if_imported() {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid()) {
    return std::nullopt;
  }
  nb::object tensor_type = nb::getattr(module, "Tensor", nb::none());
  if (!tensor_type.is_type()) {
    return std::nullopt;
  }
  return Torch(module, std::move(tensor_type));
}

bool Torch::is_tensor(nb::handle value) const {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
}

bool Torch::is_grad_enabled() const {
  return state_ ? state_->is_grad_enabled() : is_grad_enabled_().ptr() == Py_True;
}

bool Torch::has_tangent(nb::handle value) const {
  PyObject* level = PyDict_GetItem(forward_ad_.ptr(), dual_level_.ptr());
  return (level == nullptr || PyLong_AsLong(level) >= 0) &&
         !forward_ad_["unpack_dual"](value).attr("tangent").is_none();
}

std::optional<Stream> Torch::stream_for(nb::handle value, Device device) const {
  if (!is_tensor(value) || exchange_ == nullptr || value.attr(is_cuda_).ptr() != Py_True) {
    return std::nullopt;
  }
  return current_stream(device);
}

Stream Torch::current_stream(Device device) const {
  Stream stream = nullptr;
  if (exchange_ != nullptr && exchange_->current_work_stream(kDLCUDA, device.index, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

Tensor Torch::view(nb::handle value, Origin& origin) const {
  if (exchange_ == nullptr || exchange_->dltensor_from_py_object_no_sync == nullptr) {
    throw Unusable("is a torch tensor, for which hostjit needs PyTorch 2.11 or later");
  }
  // The exchange API looks at none of these. The conjugate bit needs no test of its own: only
  // complex tensors have it, and their dtype is refused.
  if (is_grad_enabled() && value.attr(requires_grad_).ptr() == Py_True) {
    throw Unusable("requires grad, but hostjit computes no gradients: use torch.no_grad()");
  }
  if (has_tangent(value)) {
    throw Unusable("has a forward-mode tangent, which hostjit would drop");
  }
  if (state_ ? state_->is_neg(value) : is_neg_(value).ptr() == Py_True) {
    throw Unusable("has its negative bit set: pass its resolve_neg()");
  }
  DLTensor tensor;
  if (exchange_->dltensor_from_py_object_no_sync(value.ptr(), &tensor) != 0) {
    nb::python_error error;
    refuse_export(error);
  }
  origin.keeper = nb::borrow(value);
  origin.is_torch = true;
  return view_dlpack(tensor, origin);
}

nb::object Torch::to_tensor(const Tensor& tensor, const Origin* origin) const {
  if (origin == nullptr) {
    if (tensor.device().is_cpu() || tensor.is_dense() || tensor.element_count() == 0) {
      return own(tensor);
    }
    return to_aliases(std::span(&tensor, 1)).front();
  }
  if (origin->is_torch) {
    return view_of_argument(tensor, *origin);
  }
  // A torch tensor can neither be read-only nor run backwards.
  const bool runs_backwards =
      std::ranges::any_of(tensor.strides(), [](std::int64_t stride) { return stride < 0; });
  return origin->is_read_only || runs_backwards ? adopt(tensor.clone(), {})
                                                : adopt(tensor, origin->keeper);
}

std::vector<nb::object> Torch::to_aliases(std::span<const Tensor> tensors) const {
  const Tensor& lowest = *std::ranges::min_element(tensors, {}, &Tensor::data);
  const auto offset_of = [&](const Tensor& tensor) {
    return (static_cast<std::byte*>(tensor.data()) - static_cast<std::byte*>(lowest.data())) /
           size_of(tensor.dtype());
  };
  std::int64_t count = 0;
  for (const Tensor& tensor : tensors) {
    std::int64_t last = offset_of(tensor);
    for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
      last += (tensor.shape()[dim] - 1) * tensor.strides()[dim];
    }
    count = std::max(count, last + 1);
  }
  const nb::object as_strided =
      own({lowest.dtype(), lowest.data(), std::array{count}, {}, lowest.owner(), lowest.device()})
          .attr("as_strided");
  std::vector<nb::object> aliases;
  aliases.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    // Autograd refuses a write to a view that is made inside one of its functions.
    aliases.push_back(
        as_strided(to_list(tensor.shape()), to_list(tensor.strides()), offset_of(tensor))
            .attr("detach")());
  }
  return aliases;
}

// On a GPU, `record_stream` and PyTorch's figures know only storage that its own allocator made,
// which nothing that crosses by DLPack is. The copy is on the call's stream, as our release is.
nb::object Torch::own(const Tensor& tensor) const {
  const nb::object adopted = adopt(tensor, {});
  return tensor.device().is_cpu() ? adopted : adopted.attr("clone")();
}

nb::object Torch::adopt(const Tensor& tensor, nb::object keeper) const {
  void* object = nullptr;
  DLManagedTensorVersioned* managed = export_dlpack(tensor, std::move(keeper));
  if (exchange_->managed_tensor_to_py_object_no_sync(managed, &object) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(object));
}

void Torch::note_writes(const nb::list& values) const { increment_version_(values); }

}  // namespace hostjit::python
