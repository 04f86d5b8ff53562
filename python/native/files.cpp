#include "files.hpp"

#include <nanobind/stl/string.h>

#include <deque>

#include "function.hpp"
#include "hostjit/files.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

struct Saved {
  Program program;
  Attachments attachments;
};

void save_with(const Function& function, nb::handle path, const std::string& metadata,
               const nb::dict& tensors) {
  const std::string file = path_from(path);
  Attachments attachments{.metadata = metadata};
  ArrayReader reader;
  std::deque<Origin> origins;
  for (const auto [key, value] : tensors) {
    const auto name = nb::cast<std::string>(key);
    try {
      attachments.tensors.emplace(name, reader.view_on_host(value, origins.emplace_back()));
    } catch (const Unusable& reason) {
      throw ProgramError("the tensor \"" + name + "\" " + reason.what());
    }
  }
  const GilReleased released;
  save(function.executable().program(), file, attachments);
}

Saved load_saved(nb::handle path, const nb::bytes& entry, bool verifies) {
  const std::string file = path_from(path);
  const std::string name(entry.c_str(), entry.size());
  const GilReleased released;
  if (verifies) {
    verify(file);
  }
  Saved saved;
  saved.program = load(file, name, saved.attachments);
  return saved;
}

nb::dict tensors_of(const Saved& saved, bool as_torch) {
  ArrayReader reader;
  const Torch* torch = as_torch ? reader.torch() : nullptr;
  nb::dict dict;
  for (const auto& [name, tensor] : saved.attachments.tensors) {
    try {
      dict[nb::cast(name)] =
          torch != nullptr ? torch->to_tensor(tensor, nullptr) : to_numpy(tensor, nullptr);
    } catch (const Unusable& reason) {
      throw ProgramError("the tensor \"" + name + "\" " + reason.what());
    }
  }
  return dict;
}

Function compile_saved(const Saved& saved, const Options& options, bool prefers_torch) {
  const GilReleased released;
  return {saved.program, options, prefers_torch};
}

}  // namespace

std::string path_from(nb::handle path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) == 0) {
    const nb::python_error error;
    throw ArgumentError(std::string("this needs a path: ") + nb::str(error.value()).c_str());
  }
  const auto bytes = nb::steal<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

void define_files(nb::module_& module) {
  nb::class_<Saved>(module, "Saved")
      .def_prop_ro("metadata", [](const Saved& saved) { return saved.attachments.metadata; })
      .def("tensors", tensors_of)
      .def("compile", compile_saved);
  module.def("save", save_with, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("cached", [](const nb::bytes& key, const nb::callable& make) {
    return cached({key.c_str(), key.size()}, [&] { return nb::cast<std::string>(make()); });
  });
  module.def("load", load_saved, nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace hostjit::python
