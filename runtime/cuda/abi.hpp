// What compiled code for a GPU and the runtime agree on, beyond runtime/abi.hpp.
#pragma once

#include <cstdint>

namespace hostjit::runtime {

struct Context;

namespace cuda {

class Queue;

// The device memory that the kernels of one operation may use between them.
inline constexpr std::int64_t scratch_bytes = std::int64_t{1} << 20;

// A kernel's one parameter has at most this many words, which every PTX version allows.
inline constexpr std::int64_t max_kernel_words = 512;

inline constexpr std::int64_t max_blocks = (std::int64_t{1} << 31) - 1;

// `cuLaunchKernel`: the function, the grid, the block, shared bytes, the stream, the parameters.
using Launch = int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   void*, void**, void**);

// Compiled code calls `launch` with one of `kernels`, and `stream`. These are the driver's own
// function and handles or, where graphs are on, a recorder that looks the same.
struct Launcher {
  Launch* launch = nullptr;
  void* const* kernels = nullptr;
  void* stream = nullptr;
  void* scratch = nullptr;
  std::int32_t* status = nullptr;
  Queue* queue = nullptr;
};

// The bits that say what follows a matmul.
enum Epilogue : std::uint8_t { add_bias = 1, tanh_gelu = 2 };

enum MatmulOutcome : std::int32_t { matmul_failed = -1, matmul_only = 0, with_epilogue = 1 };

extern "C" {

// `arguments` is the `DType`, the `Epilogue` and the bias; A, B, C; m, n, k; the row and column
// strides of A, B and C; the number of batch dimensions; and for each its size and its stride in A,
// B and C.
std::int32_t hostjit_cuda_matmul(Context* context, const std::int64_t* arguments);

// These move one element, and return nonzero on failure. Reading waits for the stream.
std::int32_t hostjit_cuda_read(Context* context, void* host, const void* device,
                               std::int64_t bytes);
std::int32_t hostjit_cuda_write(Context* context, const void* host, void* device,
                                std::int64_t bytes);
}

}  // namespace cuda
}  // namespace hostjit::runtime
