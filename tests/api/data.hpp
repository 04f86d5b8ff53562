// Tensors of f32 from and to lists of numbers.
#pragma once

#include <algorithm>
#include <vector>

#include "checks.hpp"
#include "hostjit/hostjit.hpp"

namespace hostjit::test {

using Floats = std::vector<float>;
using Sizes = std::vector<std::int64_t>;

inline Tensor floats(const Sizes& shape, const Floats& values) {
  Tensor tensor = Tensor::empty(DType::f32, shape);
  REQUIRE(std::ssize(values) == tensor.element_count());
  std::ranges::copy(values, static_cast<float*>(tensor.data()));
  return tensor;
}

inline Floats values(const Datum& datum) {
  const Tensor dense = std::get<Tensor>(datum).clone();
  const auto* first = static_cast<const float*>(dense.data());
  return {first, first + dense.element_count()};
}

inline Tensor strided(const Tensor& base, std::int64_t offset, const Sizes& shape,
                      const Sizes& strides) {
  return {base.dtype(), static_cast<float*>(base.data()) + offset, shape, strides, base.owner()};
}

inline constexpr Engine both_engines[] = {Engine::interp, Engine::jit};

}  // namespace hostjit::test
