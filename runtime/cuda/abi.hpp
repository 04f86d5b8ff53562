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

// A *chain* is one kernel that stands for a run of launches. Its *head*, if it has one, runs on the
// whole grid. The block that finishes last then runs the small *steps*, one after another.
inline constexpr unsigned chain_threads = 512;
// That block goes through a step's blocks in turn, so more would take longer than a launch.
inline constexpr unsigned max_step_blocks = 4;

inline constexpr int max_thin_rows = 64;

struct Launcher {
  void* scratch = nullptr;
  std::int32_t* status = nullptr;
  Queue* queue = nullptr;
  // A matmul of more rows goes to cuBLAS.
  std::int64_t thin_rows = 0;
};

// The bits that say what follows a matmul.
enum Epilogue : std::uint8_t { add_bias = 1, tanh_gelu = 2 };

enum MatmulOutcome : std::int32_t { matmul_failed = -1, matmul_only = 0, with_epilogue = 1 };

extern "C" {

// `kernel` is a place in the function's table. Returns nonzero on failure.
std::int32_t hostjit_cuda_launch(Context* context, std::int64_t kernel, std::int64_t blocks,
                                 std::int64_t threads, const std::int64_t* words);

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
