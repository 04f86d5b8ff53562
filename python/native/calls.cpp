#include "calls.hpp"

#include <cstring>

#include "external_functions.hpp"
#include "function.hpp"

namespace hostjit::python {
namespace {

void set_error(const char* name, const char* message) {
  const nb::object errors = nb::steal(PyImport_ImportModule("hostjit._errors"));
  // A message may quote part of a character.
  const nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "replace"));
  if (errors.is_valid() && text.is_valid()) {
    PyErr_SetObject(nb::getattr(errors, name, PyExc_RuntimeError).ptr(), text.ptr());
  }
}

bool has_keywords(PyObject* keywords) {
  return keywords != nullptr && PyDict_GET_SIZE(keywords) != 0;
}

// The base of a compiled module. Its method `_call` takes every call, but would be a third of a
// tiny one, so those that it would only pass on go straight to the function.
struct Shortcut {
  nb::object function;
  Py_ssize_t argument_count = 0;
  Device device;
  std::optional<TorchState> torch;  // unset if there are no such calls

  bool takes(PyObject* arguments, PyObject* keywords) const {
    return torch && !has_keywords(keywords) && PyTuple_GET_SIZE(arguments) == argument_count &&
           !torch->is_autocast_enabled(device);
  }
};

void open_shortcut(Shortcut& shortcut, nb::handle_t<Function> function, Py_ssize_t argument_count) {
  shortcut.device = nb::inst_ptr<Function>(function)->executable().device();
  shortcut.argument_count = argument_count;
  shortcut.function = nb::borrow(function);
  shortcut.torch = TorchState::find();
}

PyObject* call_module(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    const Shortcut& shortcut = *nb::inst_ptr<Shortcut>(self);
    if (!nb::inst_ready(self) || !shortcut.takes(arguments, keywords)) {
      const nb::object method = nb::getattr(self, "_call");
      return stopping_at_exit([&] { return PyObject_Call(method.ptr(), arguments, keywords); });
    }
    if (PyObject* results = call_function(shortcut.function.ptr(), arguments, nullptr)) {
      return results;
    }
    nb::python_error error;
    nb::getattr(self, "_blame_arguments")(error.value(), nb::handle(arguments));
    error.restore();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    set_error("RunError", error.what());
  }
  return nullptr;
}

}  // namespace

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const ProgramError& error) {
    set_error("ProgramError", error.what());
  } catch (const ArgumentError& error) {
    set_error("ArgumentError", error.what());
  } catch (const CancelledError& error) {
    set_error("CancelledError", error.what());
  } catch (const RunError& error) {
    set_error("RunError", error.what());
    chain_python_cause(error);
  } catch (const Error& error) {
    set_error("Error", error.what());
  }
}

PyObject* call_function(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    if (has_keywords(keywords)) {
      throw ArgumentError("a compiled function takes its arguments by position");
    }
    const std::span items(PySequence_Fast_ITEMS(arguments),
                          static_cast<std::size_t>(PyTuple_GET_SIZE(arguments)));
    return stopping_at_exit([&] { return (*nb::inst_ptr<Function>(self))(items).release().ptr(); });
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error&) {
    translate(std::current_exception(), nullptr);
  } catch (const std::exception& error) {
    set_error("RunError", error.what());
  }
  return nullptr;
}

void define_shortcut(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{{{Py_tp_call, reinterpret_cast<void*>(call_module)}, {}}};
  nb::class_<Shortcut>(module, "Shortcut", nb::type_slots(slots.data()),
                       nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("_open", open_shortcut);
}

}  // namespace hostjit::python
