// Giving up and taking the GIL. Once Python is ending, it unwinds a daemon thread that asks for the
// GIL, which would drop objects without it, or abort in a destructor. Here that thread stops
// instead.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace hostjit::python {

// For a step that may ask for the GIL, as any Python code does. It should own no Python object.
template <typename Step>
auto stopping_at_exit(const Step& step) {
  try {
    return step();
  } catch (const abi::__forced_unwind&) {
    while (true) {
      pause();
    }
  }
}

inline nanobind::object call_python(nanobind::handle callable, nanobind::handle arguments) {
  PyObject* result =
      stopping_at_exit([&] { return PyObject_CallObject(callable.ptr(), arguments.ptr()); });
  if (result == nullptr) {
    throw nanobind::python_error();
  }
  return nanobind::steal(result);
}

class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    stopping_at_exit([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class GilHeld {
 public:
  GilHeld() : state_(take()) {}
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  static PyGILState_STATE take() {
    // A thread of the pool needs a state made for it, which Python can no longer do.
    while (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) {
      pause();
    }
    return stopping_at_exit(PyGILState_Ensure);
  }

  PyGILState_STATE state_;
};

}  // namespace hostjit::python
