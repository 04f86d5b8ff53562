#include "guards.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

namespace hostjit::python {
namespace {

enum class Check : std::uint8_t {
  entry,      // of a dictionary, is the value
  attribute,  // is the value
  kind,       // an attribute has the value's type
  length,     // of a dictionary
  items,      // of a list, are those of a tuple
};

bool is_same(PyObject* found, PyObject* wanted) {
  if (found == wanted || Py_TYPE(found) != Py_TYPE(wanted)) {
    return found == wanted;
  }
  if (PyFloat_CheckExact(found) != 0) {
    return std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(found)) ==
           std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(wanted));
  }
  if (PyTuple_CheckExact(found) != 0) {
    return std::ranges::equal(std::span(PySequence_Fast_ITEMS(found), Py_SIZE(found)),
                              std::span(PySequence_Fast_ITEMS(wanted), Py_SIZE(wanted)), is_same);
  }
  return (PyLong_CheckExact(found) != 0 || PyUnicode_CheckExact(found) != 0) &&
         PyObject_RichCompareBool(found, wanted, Py_EQ) == 1;
}

// `guards` is a tuple of (check, holder, key, value), which Python holds so that its garbage
// collector sees them. `absent` stands for a missing entry or attribute.
Py_ssize_t first_failing(const nb::tuple& guards, nb::handle absent) {
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(guards.ptr()); ++index) {
    PyObject* const* guard = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(guards.ptr(), index));
    const auto check = static_cast<Check>(PyLong_AsLong(guard[0]));
    PyObject* holder = guard[1];
    PyObject* value = guard[3];
    bool holds = false;
    if (check == Check::entry) {
      PyObject* found = PyDict_GetItem(holder, guard[2]);
      holds = is_same(found != nullptr ? found : absent.ptr(), value);
    } else if (check == Check::length) {
      holds = PyDict_GET_SIZE(holder) == PyLong_AsSsize_t(value);
    } else if (check == Check::items) {
      holds = std::ranges::equal(std::span(PySequence_Fast_ITEMS(holder), Py_SIZE(holder)),
                                 std::span(PySequence_Fast_ITEMS(value), Py_SIZE(value)), is_same);
    } else {
      const nb::object found = nb::getattr(holder, guard[2], absent);
      holds = check == Check::kind ? Py_TYPE(found.ptr()) == Py_TYPE(value)
                                   : is_same(found.ptr(), value);
    }
    if (!holds) {
      return index;
    }
  }
  return -1;
}

}  // namespace

void define_guards(nb::module_& module) { module.def("first_failing", first_failing); }

}  // namespace hostjit::python
