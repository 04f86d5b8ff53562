// The runtime's one kernel, for the matrices whose layout cuBLAS cannot take. It is given as PTX,
// because which ones those are shows only in the strides of a call.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/cuda/queue.hpp"

namespace hostjit::runtime::cuda {

// Sizes and strides are for the batch, the rows and the columns.
using Triple = std::array<std::int64_t, 3>;

// Copies elements of 2, 4 or 8 bytes, or writes zeros if `from` is null. No size is zero.
void copy_strided(Queue& queue, std::int64_t element_bytes, const Triple& sizes, void* to,
                  const Triple& to_strides, const void* from, const Triple& from_strides);

}  // namespace hostjit::runtime::cuda
