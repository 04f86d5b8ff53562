// The module hostjit._native. The package checks the options before they come here.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "calls.hpp"
#include "communicators.hpp"
#include "device_arrays.hpp"
#include "external_functions.hpp"
#include "files.hpp"
#include "function.hpp"
#include "guards.hpp"
#include "hostjit/inspect.hpp"
#include "numpy_values.hpp"

namespace hostjit::python {
namespace {

std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Calls `take(name, tensor)` for each array. The views last for as long as the result.
template <typename Take>
std::deque<Origin> view_weights(const nb::dict& arrays, const Take& take) {
  ArrayReader reader;
  std::deque<Origin> origins;
  for (const auto [key, value] : arrays) {
    const std::string name = to_string(nb::borrow<nb::bytes>(key));
    try {
      take(name, reader.view_when_ready(value, origins.emplace_back()));
    } catch (const Unusable& reason) {
      throw ProgramError("the weight \"" + name + "\" " + reason.what());
    }
  }
  return origins;
}

// The arrays are read where they lie. Those that the program uses are in `store` afterwards.
Function compile_text(const nb::bytes& text, const nb::bytes& entry, const nb::dict& arrays,
                      Weights& store, const Options& options, bool prefers_torch) {
  const std::string source = to_string(text);
  const std::string name = to_string(entry);
  Weights all = store;
  const std::deque<Origin> origins = view_weights(
      arrays, [&](const std::string& key, const Tensor& tensor) { all.borrow(key, tensor); });
  Function function = [&]() -> Function {
    const GilReleased released;
    Function compiled(parse(source, {.entry = name, .store = all}), options, prefers_torch);
    all.end_loans();
    return compiled;
  }();
  if (!origins.empty()) {
    store = std::move(all);
  }
  return function;
}

void define_weights(nb::module_& module) {
  nb::class_<Weights>(module, "Weights", nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("_add",
           [](Weights& store, const nb::dict& arrays) {
             view_weights(arrays, [&](const std::string& name, const Tensor& tensor) {
               store.add(name, tensor);
             });
           })
      .def("_share", [](Weights& store, const std::string& name, const Weights& other,
                        const std::string& other_name) { store.share(name, other, other_name); })
      .def("_has", &Weights::contains)
      .def_prop_ro("nbytes", &Weights::bytes, "What its arrays take now, in every form.");
}

nb::dict stats(const Function& function) {
  const Stats stats = function.executable().stats();
  nb::dict dict;
  dict["compile_seconds"] = stats.compile_seconds;
  dict["kernels"] = stats.kernels;
  dict["allocations"] = stats.allocations;
  dict["peak_bytes"] = stats.peak_bytes;
  dict["live_bytes"] = stats.live_bytes;
  dict["weight_bytes"] = stats.weight_bytes;
  dict["launches"] = stats.launches;
  dict["waits"] = stats.waits;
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
      .def_rw("thin_rows", &CudaOptions::thin_rows)
      .def_rw("tf32", &CudaOptions::tf32)
      .def_rw("checked", &CudaOptions::checked);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def(nb::init<const Options&>())
      .def("add_function",
           [](Options& options, const std::string& name, nb::object callable) {
             options.functions[name] = external_function(std::move(callable));
           })
      .def("add_kernel", [](Options& options, const std::string& name,
                            const nb::bytes& ptx) { options.kernels[name] = {to_string(ptx)}; })
      .def_rw("device", &Options::device)
      .def_rw("precision", &Options::precision)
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
           "With profile=True: the time of each operation so far, the slowest first.")
      // It never changes, so it is its own copy.
      .def("__copy__", [](nb::handle self) { return nb::borrow(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle /*memo*/) { return nb::borrow(self); })
      .def("__reduce__",
           [](nb::handle /*self*/) {
             throw nb::type_error(
                 "compiled code cannot be pickled: use its save(), and hostjit.load()");
           })
      .def("_quantizable_weights",
           [](const Function& function) {
             return quantizable_weights(function.executable().program());
           })
      .def("_written",
           [](const Function& function) {
             std::vector<bool> flags;
             for (const Parameter& parameter : function.executable().program().parameters()) {
               flags.push_back(parameter.is_inout);
             }
             return flags;
           })
      .def("_parameters",
           [](const Function& function) {
             nb::list pairs;
             for (const Parameter& parameter : function.executable().program().parameters()) {
               pairs.append(nb::make_tuple(parameter.name, parameter.type));
             }
             return pairs;
           })
      .def("_at_precision", &Function::at_precision)
      .def("_prefer_torch", &Function::prefer_torch)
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
  define_guards(module);
  define_cancel_scope(module);
  define_device_arrays(module);
  define_weights(module);
  module.def("compile", compile_text);
  module.def("native_calls", [] { return calls_from_torch(); });
  module.def("version", hostjit::version);
  module.def("trim", hostjit::trim, nb::call_guard<GilReleased>(),
             "Releases the memory kept for later calls, and returns how many bytes that was.");
}
