// What is known of a Python array while a call uses it, and how to refuse one.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "gil.hpp"
#include "hostjit/error.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit::python {

namespace nb = nanobind;

// Where a tensor argument came from. A result that aliases the argument finds it by `owner()`.
struct Origin {
  nb::object keeper;  // keeps the memory alive
  void* data = nullptr;
  bool is_read_only = false;
  bool is_torch = false;
};

// A view that points back to `origin` without owning it, which takes no allocation.
inline Tensor borrow(DType dtype, std::span<const std::int64_t> shape,
                     std::span<const std::int64_t> strides, Origin& origin, Device device = {}) {
  return {dtype, origin.data, shape, strides, {std::shared_ptr<void>(), &origin}, device};
}

// Why a value cannot be used, as the rest of a sentence that starts with the value's name.
class Unusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline std::string type_of(nb::handle value) { return Py_TYPE(value.ptr())->tp_name; }

[[noreturn]] inline void refuse_dtype(const std::string& dtype) {
  throw Unusable("has the dtype " + dtype +
                 ", but hostjit has only f32, f64, f16, bf16, i8, u8, i32, i64 and bool");
}

inline void check_rank(int rank) {
  if (rank < 0 || static_cast<std::size_t>(rank) > max_rank) {
    throw Unusable("has rank " + std::to_string(rank) + ", but the limit is " +
                   std::to_string(max_rank));
  }
}

}  // namespace hostjit::python
