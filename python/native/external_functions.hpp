// Python callables as the functions that a program declares with `extern`.
#pragma once

#include <exception>
#include <memory>

#include "argument.hpp"
#include "hostjit/external.hpp"

namespace hostjit::python {

// A reference that may be copied and dropped without the GIL, as options are.
std::shared_ptr<PyObject> share(nb::object object);

// The callable gets NumPy copies, which it may keep, and returns the declared results.
ExternalFunction external_function(nb::object callable);

// If such a callable's exception led to `failure`, makes it the cause of the Python error that is
// set. One that is no `Exception`, such as `KeyboardInterrupt`, takes that error's place.
void chain_python_cause(const std::exception& failure);

}  // namespace hostjit::python
