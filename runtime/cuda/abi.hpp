// What compiled code for a GPU and the runtime agree on, beyond runtime/abi.hpp.
#pragma once

#include <cstdint>

namespace hostjit::runtime::cuda {

// The device memory that the kernels of one operation may use between them.
inline constexpr std::int64_t scratch_bytes = std::int64_t{1} << 20;

// A kernel's one parameter has at most this many words, which every PTX version allows.
inline constexpr std::int64_t max_kernel_words = 512;

}  // namespace hostjit::runtime::cuda
