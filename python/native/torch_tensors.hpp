// PyTorch's tensors, through DLPack's C exchange API. Nothing links to PyTorch.
#pragma once

#include <optional>

#include "argument.hpp"

struct DLPackExchangeAPI;

namespace hostjit::python {

class Torch {
 public:
  // Nothing unless the process has imported PyTorch.
  static std::optional<Torch> if_imported();

  bool is_tensor(nb::handle value) const;
  // PyTorch's current stream on the device, if `value` is a tensor on a GPU.
  std::optional<Stream> stream_for(nb::handle value, Device device) const;
  // Throws `Unusable`.
  Tensor view(nb::handle value, Origin& origin) const;
  // `origin` is that of the argument which `tensor` aliases, or null.
  nb::object to_tensor(const Tensor& tensor, const Origin* origin) const;
  // Lets autograd notice that a tensor which it saved has been written to.
  void note_write(nb::handle value) const;

 private:
  explicit Torch(nb::object module, nb::object tensor_type);
  nb::object adopt(const Tensor& tensor, nb::object keeper) const;

  nb::object module_;
  nb::object tensor_type_;
  const DLPackExchangeAPI* exchange_;
  // Interned once, since every call looks them up.
  nb::object requires_grad_;
  nb::object is_neg_;
  nb::object is_cuda_;
};

}  // namespace hostjit::python
