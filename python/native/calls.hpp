// How Python's calls reach a `Function`, and how its errors come back.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>

namespace hostjit::python {

// Sets the Python exception for one of hostjit's, and throws any other on.
void translate(const std::exception_ptr& exception, void* payload);

// `Function`'s own call slot, which skips method lookup and nanobind's overload dispatch.
PyObject* call_function(PyObject* self, PyObject* arguments, PyObject* keywords);

// The class `Shortcut`.
void define_shortcut(nanobind::module_& module);

}  // namespace hostjit::python
