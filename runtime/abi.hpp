// What compiled code and the runtime agree on: the per-call context, and the C functions that the
// code reaches by symbol. Compiled code holds no address of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/cuda/abi.hpp"

namespace hostjit::runtime {

class Caller;
class Overlap;
class Workspace;
struct Block;  // a counted heap buffer; null stands for memory that is not the code's to free

// Kernels return these, or-ed together; zero is success.
enum KernelStatus : std::int32_t {
  index_out_of_range = 1,
  division_by_zero = 2,
  out_of_memory = 4,
};

// Computes the work items [begin, end). `arguments` holds pointers, integers and the bits of
// doubles.
using Kernel = std::int32_t (*)(const std::int64_t* arguments, std::int64_t begin,
                                std::int64_t end);

// Does the rest of a kernel with the sums of a matmul: its rows [top, end), numbered through all
// axes but the last, and `width` columns. `pitch` counts the elements between rows of `sums`.
using Epilogue = std::int32_t (*)(const std::int64_t* arguments, std::int64_t top, std::int64_t end,
                                  std::int64_t first_column, std::int64_t width, const void* sums,
                                  std::int64_t pitch);

// c = a b. Each field is a word, and strides count elements. `rank` axes follow, along which the
// rows and batches lie, and then the arguments of the epilogue.
struct Matmul {
  struct Axis {
    std::int64_t extent;
    std::int64_t a_stride;
    std::int64_t b_stride;
  };

  std::byte* a;  // `f64` or `u8` if b is, else `f32`
  std::byte* b;
  std::byte* c;  // if there is no epilogue: row-major, with rows of whole panels
  std::int64_t b_dtype;
  // If that is `u8`, how both are `Quantized`.
  std::int64_t format;
  std::int64_t group;
  std::int64_t method;
  std::int64_t is_packed;
  std::int64_t columns;
  std::int64_t terms;
  std::int64_t a_term_stride;
  std::int64_t b_term_stride;
  std::int64_t b_column_stride;
  std::int64_t epilogue_work;  // for each element
  std::int64_t rank;
};

// A convolution's [first, window..., last], in three dimensions. Strides count elements.
struct Filters {
  struct Dim {
    std::int64_t size;
    std::int64_t step;
    std::int64_t dilation;
    std::int64_t stride;
  };

  const std::byte* elements;
  std::byte* packed;
  std::int64_t dtype;   // the image's too; `u8` if they are quantised
  std::int64_t method;  // a `WindowMethod`
  std::int64_t is_transposed;
  std::int64_t groups;
  std::int64_t first;
  std::int64_t first_stride;
  std::int64_t last;
  std::int64_t last_stride;
  Dim dims[3];
};

// Or a pooling, over an image whose channels adjoin. The arguments of the epilogue follow; its rows
// are the result's pixels.
struct Convolution {
  enum Pooling : std::int64_t { none, sum, max };  // NOLINT(performance-enum-size)
  struct Dim {
    std::int64_t size;
    std::int64_t stride;
    std::int64_t count;  // the result's size
    std::int64_t before;
  };

  Filters filters;
  std::byte* image;
  Pooling pooling;
  std::int64_t format;
  std::int64_t group;
  std::int64_t epilogue_work;
  std::int64_t batch;
  std::int64_t batch_stride;
  Dim dims[3];
};

struct QuantizedRows {
  std::int64_t format;
  std::int64_t group;
  std::int64_t n;
  std::int64_t k;
  std::int64_t count;  // of the result's rows
  std::int64_t wraps;
  std::byte* result;
  const std::byte* source;
  const std::int64_t* indices;
};

// Row-major batches of `n` x `n` matrices, and of right sides with `columns` each.
struct Lapack {
  enum Routine : std::int64_t { lu, cholesky, solve_triangular };  // NOLINT(performance-enum-size)

  Routine routine;
  std::int64_t is_f64;
  std::int64_t is_upper;
  std::int64_t is_unit;
  std::int64_t count;
  std::int64_t n;
  std::int64_t columns;
  void* result;
  const void* matrices;
  const void* sides;
};

// Work of fewer units than this stays on the calling thread. A unit is about one f32 addition on
// one element in cache, 0.1 ns. Fork and join measured 1.3 us; two threads win from 50,000 units.
inline constexpr std::int64_t min_parallel_work = 1 << 16;

// Between kernels, a call looks whether it must end once it has done this much work: a millisecond.
inline constexpr std::int64_t work_between_polls = 1 << 23;

// The stack that allocas may take in one call. Larger ones go to the heap.
inline constexpr std::int64_t stack_budget = std::int64_t{64} << 10;

inline constexpr std::int64_t buffer_alignment = 64;

// One for each call.
struct Context {
  void* const* weights = nullptr;
  // Zero at entry. Holds the values that pass between the parts of a long host function.
  std::int64_t* frame = nullptr;
  std::int64_t frame_words = 0;
  Workspace* workspace = nullptr;
  Caller* caller = nullptr;
  std::int64_t threads = 0;
  // How many iterations of a `stream_for` may be in flight; zero for the default.
  std::int64_t streams = 0;
  // In the body of one: the iteration, counted from zero, and on the CPU the loop's shared state.
  std::uint64_t trip = 0;
  Overlap* overlap = nullptr;
  // What `hostjit_parallel_for` has run since the last `hostjit_poll`.
  std::int64_t unpolled_work = 0;
  // The bytes of allocas, now and at most.
  std::int64_t stack_bytes = 0;
  std::int64_t stack_peak = 0;
  // A failed call returns the number of the check that failed, and leaves two details here.
  std::int64_t details[2] = {};
  cuda::Launcher gpu;
};

// `arguments` has one word for a scalar, and data, sizes and strides for a tensor. `results` is the
// same, with the tensor's `Block*` before its data. Returns zero on success.
using Entry = std::int32_t (*)(Context* context, const std::int64_t* arguments,
                               std::int64_t* results);

// A part of a host function. Returns as the entry point does.
using Part = std::int32_t (*)(Context* context);

inline constexpr std::int32_t lanes_failed = -1;

extern "C" {

// Runs `body` for each trip of a `stream_for`, with a context of its own. Returns what the earliest
// failing trip did, or `lanes_failed` if the loop could not be set up or joined, or was stopped.
std::int32_t hostjit_stream_for(Context* context, Part body, std::uint64_t trips);
// These bracket what the trips do in order. The first returns nonzero if an earlier trip has
// failed.
std::int32_t hostjit_await_turn(Context* context);
void hostjit_pass_turn(Context* context);

// Runs `items` work items of about `work_per_item` units each, on the thread pool if that pays.
std::int32_t hostjit_parallel_for(Context* context, Kernel kernel, const std::int64_t* arguments,
                                  std::int64_t items, std::int64_t work_per_item);

// These two return a `KernelStatus`.
std::int32_t hostjit_matmul(Context* context, const Matmul* matmul, Epilogue epilogue);
std::int32_t hostjit_convolution(Context* context, const Convolution* convolution,
                                 Epilogue epilogue);
// Writes `packed`. With no context, it does so on this thread.
void hostjit_pack_filters(Context* context, const Filters* filters);

// The operations `quantize` and `quantized_lookup`, on row-major tensors. The second returns a
// `KernelStatus`.
std::int32_t hostjit_quantize(Context* context, const QuantizedRows* rows);
std::int32_t hostjit_quantized_lookup(Context* context, const QuantizedRows* rows);

// Returns a `KernelStatus`.
std::int32_t hostjit_lapack(Context* context, const Lapack* problem);

// `arguments` is the numbers of queries and of keys; the widths of a key and of a value; whether it
// is causal; whether it has a scale, and its bits; for each of the queries, keys, values, mask and
// result its data, `DType`, and row and column strides; the number of batch
// dimensions; and for each its size and its five strides.
void hostjit_attention(Context* context, const std::int64_t* arguments);

// These three return null if there is no memory, or if the call's limit would be passed.
// `result_bytes` is what the call is sure to need later, so that it can be refused now.
void* hostjit_arena(Context* context, std::int64_t bytes, std::int64_t result_bytes);
Block* hostjit_alloc(Context* context, std::int64_t bytes);
Block* hostjit_alloc_pooled(Context* context, std::int64_t bytes);
// These two accept null. A block begins with the address of its data.
void hostjit_retain(Block* block);
void hostjit_release(Context* context, Block* block);

// Finds the strides that show a tensor in another shape with no copy; returns zero if none do.
// `arguments` is the rank, sizes and strides; the new rank and sizes; and room for the new strides.
std::int32_t hostjit_view_strides(std::int64_t* arguments);
}

}  // namespace hostjit::runtime
