#include "kernel/packing.hpp"

#include <algorithm>
#include <array>

namespace hostjit::kernel {
namespace {

// The rows of a panel that a transposition fills at a time, so that they stay in the L1 cache.
constexpr std::int64_t rows_at_once = 64;

template <typename T>
void pack(const T* source, bool transposed, std::int64_t columns, const Tensor& packed) {
  const std::int64_t depth = packed.shape()[1];
  const std::int64_t width = packed.shape()[2];
  T* panel = static_cast<T*>(packed.data());
  for (std::int64_t first = 0; first < columns; first += width, panel += depth * width) {
    const std::int64_t used = std::min(width, columns - first);
    if (used < width) {
      std::fill_n(panel, depth * width, T{0});
    }
    if (!transposed) {
      for (std::int64_t row = 0; row < depth; ++row) {
        std::copy_n(source + row * columns + first, used, panel + row * width);
      }
      continue;
    }
    for (std::int64_t top = 0; top < depth; top += rows_at_once) {
      const std::int64_t bottom = std::min(depth, top + rows_at_once);
      for (std::int64_t column = 0; column < used; ++column) {
        for (std::int64_t row = top; row < bottom; ++row) {
          panel[row * width + column] = source[(first + column) * depth + row];
        }
      }
    }
  }
}

}  // namespace

Tensor pack_panels(const Tensor& weight, bool transposed, std::int64_t panel_columns) {
  const std::int64_t depth = weight.shape()[transposed ? 1 : 0];
  const std::int64_t columns = weight.shape()[transposed ? 0 : 1];
  const std::int64_t panels = (columns + panel_columns - 1) / panel_columns;
  Tensor packed = Tensor::empty(weight.dtype(), std::array{panels, depth, panel_columns});
  if (weight.dtype() == DType::f32) {
    pack(static_cast<const float*>(weight.data()), transposed, columns, packed);
  } else {
    pack(static_cast<const double*>(weight.data()), transposed, columns, packed);
  }
  return packed;
}

}  // namespace hostjit::kernel
