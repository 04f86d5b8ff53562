// The module hostjit._native. The package checks the options before they come here.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "calls.hpp"
#include "communicators.hpp"
#include "device_arrays.hpp"
#include "external_functions.hpp"
#include "files.hpp"
#include "function.hpp"
#include "hostjit/inspect.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Function compile_text(const nb::bytes& text, const nb::bytes& entry, const nb::dict& weights,
                      const Options& options, bool prefers_torch) {
  const std::string source = to_string(text);
  ParseOptions parsing{.entry = to_string(entry)};
  ArrayReader reader;
  std::deque<Origin> origins;
  for (const auto [key, value] : weights) {
    const std::string name = to_string(nb::borrow<nb::bytes>(key));
    try {
      parsing.weights.emplace(name, reader.view_on_host(value, origins.emplace_back()));
    } catch (const Unusable& reason) {
      throw ProgramError("the weight \"" + name + "\" " + reason.what());
    }
  }
  const GilReleased released;
  return {parse(source, parsing), options, prefers_torch};
}

nb::dict stats(const Function& function) {
  const Stats stats = function.executable().stats();
  nb::dict dict;
  dict["compile_seconds"] = stats.compile_seconds;
  dict["kernels"] = stats.kernels;
  dict["allocations"] = stats.allocations;
  dict["peak_bytes"] = stats.peak_bytes;
  dict["live_bytes"] = stats.live_bytes;
  return dict;
}

nb::list profile(const Function& function) {
  nb::list rows;
  for (const OperationTime& time : function.executable().profile()) {
    nb::dict row;
    row["operations"] = time.operations;
    row["lines"] = time.lines;
    row["runs"] = time.runs;
    row["seconds"] = time.seconds;
    rows.append(row);
  }
  return rows;
}

void save(const Function& function, nb::handle path) {
  const std::string name = path_from(path);
  const GilReleased released;
  function.executable().program().save(name);
}

void define_options(nb::module_& module) {
  nb::enum_<Engine>(module, "Engine").value("jit", Engine::jit).value("interp", Engine::interp);
  nb::enum_<AllocaLowering>(module, "Alloca")
      .value("auto", AllocaLowering::automatic)
      .value("hoist", AllocaLowering::hoist)
      .value("stacksave", AllocaLowering::stacksave);
  nb::class_<CudaOptions>(module, "CudaOptions")
      .def_rw("graphs", &CudaOptions::graphs)
      .def_rw("tf32", &CudaOptions::tf32)
      .def_rw("checked", &CudaOptions::checked);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("add_function",
           [](Options& options, const std::string& name, nb::object callable) {
             options.functions[name] = external_function(std::move(callable));
           })
      .def("add_kernel", [](Options& options, const std::string& name,
                            const nb::bytes& ptx) { options.kernels[name] = {to_string(ptx)}; })
      .def_rw("device", &Options::device)
      .def_rw("cuda", &Options::cuda)
      .def_rw("engine", &Options::engine)
      .def_rw("alloca", &Options::alloca_lowering)
      .def_rw("streams", &Options::streams)
      .def_rw("rank_timeout", &Options::rank_timeout)
      .def_rw("split", &Options::split)
      .def_rw("skip_passes", &Options::skip_passes)
      .def_rw("cross_check", &Options::cross_check)
      .def_rw("profile", &Options::profile)
      .def_rw("threads", &Options::threads)
      .def_rw("memory_limit", &Options::memory_limit);
}

void define_function(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{
      {{Py_tp_call, reinterpret_cast<void*>(call_function)}, {}}};
  nb::class_<Function>(module, "Function", nb::type_slots(slots.data()), nb::is_final(),
                       nb::is_weak_referenceable(),
                       "A compiled program. Any number of threads may call it at once.")
      .def("profile", profile,
           "With profile=True: the time of each operation so far, the dearest first.")
      // It never changes, so it is its own copy.
      .def("__copy__", [](nb::handle self) { return nb::borrow(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle /*memo*/) { return nb::borrow(self); })
      .def("__reduce__",
           [](nb::handle /*self*/) {
             throw nb::type_error(
                 "compiled code cannot be pickled: use its save(), and hostjit.load()");
           })
      .def("_trust_arguments", &Function::trust_arguments)
      .def("stats", stats, "Figures of the compilation, and of this thread's last call.")
      .def(
          "check_calls", [](const Function& function) { function.executable().check_calls(); },
          nb::call_guard<GilReleased>(),
          "Waits for this thread's calls on a GPU, and raises if one met a bad index or a zero "
          "divisor.")
      .def("save", save, nb::arg("path").none(),
           "Writes the IR text to `path`, and large constants to a .safetensors file beside it.");
}

}  // namespace
}  // namespace hostjit::python

NB_MODULE(_native, module) {
  using namespace hostjit::python;
  // A function that a daemon thread or a traceback holds at exit is no leak to warn users of.
  nb::set_leak_warnings(false);
  import_numpy();
  nb::register_exception_translator(translate);
  define_options(module);
  define_function(module);
  define_shortcut(module);
  define_communicators(module);
  define_files(module);
  define_cancel_scope(module);
  define_device_arrays(module);
  module.def("compile", compile_text);
  module.def("native_calls", [] { return calls_from_torch(); });
  module.def("version", hostjit::version);
  module.def("trim", hostjit::trim, nb::call_guard<GilReleased>(),
             "Releases the memory kept for later calls, and returns how many bytes that was.");
}
