#include "numpy_values.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

namespace hostjit::python {
namespace {

constexpr std::array<std::pair<int, DType>, 9> numpy_dtypes{{{NPY_FLOAT32, DType::f32},
                                                             {NPY_INT64, DType::i64},
                                                             {NPY_FLOAT64, DType::f64},
                                                             {NPY_FLOAT16, DType::f16},
                                                             {NPY_INT8, DType::i8},
                                                             {NPY_UINT8, DType::u8},
                                                             {NPY_INT32, DType::i32},
                                                             {NPY_BOOL, DType::boolean},
                                                             {NPY_LONGLONG, DType::i64}}};

DType dtype_of(PyArrayObject* array) {
  const auto* found =
      std::ranges::find(numpy_dtypes, PyArray_TYPE(array), &std::pair<int, DType>::first);
  if (found == numpy_dtypes.end()) {
    refuse_dtype(nb::str(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array)))).c_str());
  }
  if (!PyArray_ISNOTSWAPPED(array)) {
    throw Unusable("is not in this machine's byte order: convert it with astype()");
  }
  return found->second;
}

nb::object checked(PyObject* object) {
  if (object == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(object);
}

bool is_integer(PyObject* value) {
  return (PyLong_Check(value) && !PyBool_Check(value)) ||
         (PyArray_IsScalar(value, Integer) && !PyArray_IsScalar(value, Timedelta));
}

std::int64_t read_integer(nb::handle value) {
  int overflow = 0;
  const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) {
    throw Unusable("is too large for an i64");
  }
  return integer;
}

double read_float(nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw Unusable("is too large for an f64");
  }
  return number;
}

void refuse_masked(nb::handle array) {
  const nb::module_ masked = nb::module_::import_("numpy.ma");
  if (nb::cast<bool>(masked.attr("is_masked")(array))) {
    throw Unusable("has masked elements, which hostjit would read: pass its filled()");
  }
}

nb::object keeper_of(const Tensor& tensor) {
  return nb::capsule(new std::shared_ptr<void>(tensor.owner()), [](void* owner) noexcept {
    delete static_cast<std::shared_ptr<void>*>(owner);
  });
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) {
    throw nb::python_error();
  }
}

std::optional<Tensor> view_numpy(nb::handle value, Origin& origin) {
  if (PyArray_Check(value.ptr())) {
    if (!PyArray_CheckExact(value.ptr())) {
      refuse_masked(value);
    }
    origin.keeper = nb::borrow(value);
  } else if (PyArray_IsScalar(value.ptr(), Generic)) {
    origin.keeper = checked(PyArray_FromScalar(value.ptr(), nullptr));
    origin.is_read_only = true;
  } else {
    return std::nullopt;
  }
  auto* array = reinterpret_cast<PyArrayObject*>(origin.keeper.ptr());
  const DType dtype = dtype_of(array);
  check_rank(PyArray_NDIM(array));
  // For these dtypes, alignment also means that each stride that matters is whole elements.
  if (!PyArray_ISALIGNED(array)) {
    throw Unusable("is not aligned for its dtype: pass a copy()");
  }
  const auto rank = static_cast<std::size_t>(PyArray_NDIM(array));
  const std::int64_t element = size_of(dtype);
  std::array<std::int64_t, max_rank> strides{};
  for (std::size_t dim = 0; dim < rank; ++dim) {
    strides[dim] = PyArray_STRIDES(array)[dim] / element;
  }
  origin.data = PyArray_DATA(array);
  origin.is_read_only = origin.is_read_only || !PyArray_ISWRITEABLE(array);
  return borrow(dtype, {PyArray_DIMS(array), rank}, {strides.data(), rank}, origin);
}

Datum read_scalar(nb::handle value, DType dtype) {
  PyObject* object = value.ptr();
  if (dtype == DType::i64 && is_integer(object)) {
    return read_integer(value);
  }
  if (dtype == DType::f64 &&
      (PyFloat_Check(object) || is_integer(object) || PyArray_IsScalar(object, Floating))) {
    return read_float(value);
  }
  if (dtype == DType::boolean && (PyBool_Check(object) || PyArray_IsScalar(object, Bool))) {
    return PyObject_IsTrue(object) == 1;
  }
  throw Unusable("must be a scalar " + std::string(name_of(dtype)) + ", but has the type " +
                 type_of(value));
}

nb::object scalar_to_python(const Datum& scalar) {
  if (const auto* integer = std::get_if<std::int64_t>(&scalar)) {
    return nb::int_(*integer);
  }
  if (const auto* number = std::get_if<double>(&scalar)) {
    return nb::float_(*number);
  }
  return nb::bool_(std::get<bool>(scalar));
}

nb::object to_numpy(const Tensor& tensor, const Origin* origin) {
  const auto* found =
      std::ranges::find(numpy_dtypes, tensor.dtype(), &std::pair<int, DType>::second);
  if (found == numpy_dtypes.end()) {
    throw Unusable("is " + std::string(name_of(tensor.dtype())) +
                   ", which NumPy lacks: cast it, or pass torch tensors");
  }
  const std::int64_t element = size_of(tensor.dtype());
  std::array<npy_intp, max_rank> strides{};
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    strides[dim] = tensor.strides()[dim] * element;
  }
  const int flags = origin != nullptr && origin->is_read_only ? 0 : NPY_ARRAY_WRITEABLE;
  // An empty tensor may have no address, for which NumPy allocates, and reads `flags` otherwise.
  const bool has_data = tensor.data() != nullptr;
  nb::object array = checked(PyArray_New(
      &PyArray_Type, static_cast<int>(tensor.rank()), tensor.shape().data(), found->first,
      has_data ? strides.data() : nullptr, tensor.data(), 0, has_data ? flags : 0, nullptr));
  if (has_data) {
    nb::object base = origin != nullptr ? origin->keeper : keeper_of(tensor);
    auto* created = reinterpret_cast<PyArrayObject*>(array.ptr());
    if (PyArray_SetBaseObject(created, base.release().ptr()) < 0) {
      throw nb::python_error();
    }
  }
  return array;
}

}  // namespace hostjit::python
