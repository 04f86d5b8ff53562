// PyTorch's tensors, through DLPack's C exchange API. Nothing links to PyTorch.
#pragma once

#include <optional>
#include <vector>

#include "argument.hpp"
#include "torch_state.hpp"

struct DLPackExchangeAPI;

namespace hostjit::python {

class Torch {
 public:
  // Nothing unless the process has imported PyTorch.
  static std::optional<Torch> if_imported();

  bool is_tensor(nb::handle value) const;
  bool is_grad_enabled() const;
  // PyTorch's current stream on the device, if `value` is a tensor on a GPU.
  std::optional<Stream> stream_for(nb::handle value, Device device) const;
  Stream current_stream(Device device) const;
  // Throws `Unusable`.
  Tensor view(nb::handle value, Origin& origin) const;
  // `origin` is that of the argument which `tensor` aliases, or null.
  nb::object to_tensor(const Tensor& tensor, const Origin* origin) const;
  // For tensors of one dtype in one block. They get one storage and one version counter, so
  // autograd notices a write to one when it has saved another.
  std::vector<nb::object> to_aliases(std::span<const Tensor> tensors) const;
  // Lets autograd notice that tensors which it saved have been written to.
  void note_writes(const nb::list& values) const;

 private:
  explicit Torch(nb::handle module, nb::object tensor_type);
  bool has_tangent(nb::handle value) const;
  nb::object own(const Tensor& tensor) const;
  nb::object adopt(const Tensor& tensor, nb::object keeper) const;

  nb::object tensor_type_;
  const DLPackExchangeAPI* exchange_;
  std::optional<TorchState> state_;
  // Looked up or interned once, since every call needs them.
  nb::object is_grad_enabled_;
  nb::object increment_version_;
  nb::object is_neg_;
  nb::object requires_grad_;
  nb::object is_cuda_;
  // A module's variables, and the name of the one that has the level of forward-mode gradients.
  nb::object forward_ad_;
  nb::object dual_level_;
};

}  // namespace hostjit::python
