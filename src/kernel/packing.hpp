// Lays a constant matrix out in the order that a register tile reads it.
#pragma once

#include <cstdint>

#include "hostjit/tensor.hpp"

namespace hostjit::kernel {

// `weight` is a dense f32 or f64 matrix, [depth, columns] or, if `transposed`, [columns, depth].
// The result is [panels, depth, panel_columns], with zeros past the last column.
Tensor pack_panels(const Tensor& weight, bool transposed, std::int64_t panel_columns);

}  // namespace hostjit::kernel
