// An executable as Python calls it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "argument.hpp"
#include "hostjit/executable.hpp"
#include "torch_tensors.hpp"

namespace hostjit::python {

// Views NumPy, torch and DLPack arrays. Used only with the GIL held.
class ArrayReader {
 public:
  // Throws `Unusable`.
  Tensor view(nb::handle value, Origin& origin);
  // Null unless the process has imported PyTorch.
  const Torch* torch();

 private:
  std::optional<Torch> torch_;
};

class Function {
 public:
  // With `prefers_torch`, results are torch tensors whatever the arguments are.
  Function(Executable executable, bool prefers_torch);

  nb::object operator()(std::span<PyObject* const> arguments);
  const Executable& executable() const { return executable_; }

 private:
  void check_count(std::size_t count) const;
  Datum read_argument(const Parameter& parameter, nb::handle value, Origin& origin);
  void note_writes(std::span<const Origin> origins);

  Executable executable_;
  std::vector<Parameter> parameters_;
  bool prefers_torch_;
  ArrayReader reader_;
};

}  // namespace hostjit::python
