// The elements of tensors as plain numbers.
#pragma once

#include <cstddef>
#include <cstring>
#include <limits>
#include <string>

#include "hostjit/tensor.hpp"

namespace hostjit::cli {

// Holds every value of every dtype exactly.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

template <typename T>
T load_as(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// The address `offset` elements from the tensor's first.
std::byte* address_in(const Tensor& tensor, std::int64_t offset);

Exact load_element(DType dtype, const std::byte* address);

// Stores a nearby value of the dtype, if there is one. Returns whether it is `value` itself.
bool store_element(DType dtype, std::byte* address, Exact value);

// The shortest text that tells the value from the others of its dtype, or of `f32` for 16-bit
// floats.
std::string element_text(DType dtype, Exact value);

// A tensor as it is, or a scalar as a tensor of rank 0.
Tensor as_tensor(const Datum& datum);

// "f32[2, 3]"
std::string type_text(const Tensor& tensor);

}  // namespace hostjit::cli
