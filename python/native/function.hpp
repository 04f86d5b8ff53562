// An executable as Python calls it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "argument.hpp"
#include "hostjit/executable.hpp"
#include "torch_tensors.hpp"
#include "watch.hpp"

namespace hostjit::python {

// Views NumPy, torch and DLPack arrays. Used only with the GIL held.
class ArrayReader {
 public:
  // Throws `Unusable`.
  // An array on a GPU is ready in the order of `stream`.
  Tensor view(nb::handle value, Origin& origin, Stream stream = nullptr);
  // The same, but an array on a GPU is copied.
  Tensor view_on_host(nb::handle value, Origin& origin);
  // Waits for the stream that may be writing it.
  Tensor view_when_ready(nb::handle value, Origin& origin);
  // PyTorch's current stream if one of the values is a tensor on a GPU, or else the legacy stream.
  Stream stream_for(std::span<PyObject* const> values, Device device);
  // Null unless the process has imported PyTorch.
  const Torch* torch();

 private:
  std::optional<Torch> torch_;
};

// Of the functions that prefer torch. Guarded by the GIL.
std::int64_t& calls_from_torch();

class Function {
 public:
  // With `prefers_torch`, results are torch tensors whatever the arguments are, once it is
  // imported.
  Function(const Program& program, const Options& options, bool prefers_torch);

  nb::object operator()(std::span<PyObject* const> arguments);
  const Executable& executable() const { return executable_; }
  Function at_precision(const std::string& precision) const;
  void prefer_torch() { prefers_torch_ = true; }

 private:
  void check_count(std::size_t count) const;
  Datum read_argument(const Parameter& parameter, nb::handle value, Origin& origin, Stream stream);
  void note_writes(std::span<const Origin> origins);

  Options options_;
  Executable executable_;
  std::vector<Parameter> parameters_;
  bool prefers_torch_;
  ArrayReader reader_;
  CallWatch watch_;
};

}  // namespace hostjit::python
