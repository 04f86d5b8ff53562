// What compiled code asks of whoever made the call: whether to go on, the embedder's functions and
// kernels, and memory for results.
#pragma once

#include <cstdint>
#include <exception>
#include <string_view>

#include "runtime/abi.hpp"
#include "runtime/cpu/threads.hpp"

namespace hostjit::runtime {

// An operation's place in the text, which compiled code passes in one register.
struct Place {
  std::int32_t line;
  std::int32_t column;
};

// The words of a `launch` start with three sizes of the grid, three of the block, and the bytes of
// shared memory.
inline constexpr std::size_t launch_words = 7;

// The words of an operation on ranks start with these. If it has tensors, its operand and its
// destination follow, as the entry point takes them.
struct RankWords {
  std::int64_t value;  // the root, or the scalar operand; afterwards the scalar result
  std::int64_t opcode;
  std::int64_t phase;
  std::int64_t reduction;
  std::int64_t dim;
  std::int64_t dtype;
  std::int64_t rank;  // -1 if it has no tensors
};

// Sees each step of code that was compiled to be watched, and ends the call by throwing.
class Observer {
 public:
  virtual ~Observer() = default;

  // On a GPU, a matmul and its epilogue are one step, which starts at one and ends at the other.
  virtual void start(Context& context, std::uint32_t operation) = 0;
  // `words` has each tensor that the operation has made or written, as the entry point takes one.
  virtual void end(Context& context, std::uint32_t operation, const std::int64_t* words) = 0;
};

// One for each call. Its functions end the call by throwing.
class Caller {
 public:
  virtual ~Caller() = default;

  virtual void poll(Place place) = 0;
  // `words` has each operand as the entry point takes it; then each new tensor likewise, and room
  // for each scalar result, in the declared order.
  virtual void call(Context& context, std::string_view name, Place place, std::int64_t* words) = 0;
  // After `launch_words`, one word for each operand and for each new tensor.
  virtual void launch(Context& context, std::string_view name, Place place,
                      const std::int64_t* words) = 0;
  virtual void communicate(Context& context, Place place, std::int64_t* words) = 0;
  // Code on a GPU has failed, and is about to lose buffers that its collectives may be using.
  virtual void abandon_collectives(Context& context) noexcept = 0;
  // Row-major memory of just that size in which to make the result, or null.
  virtual void* result_buffer(std::int64_t position, std::int64_t bytes) const noexcept = 0;

  // No exception can pass through compiled code, so it waits here while that returns.
  std::exception_ptr failure;
  std::uint64_t failed_trip = 0;  // in a `stream_for`, whose earliest failure counts
  ThreadClaim threads;
  Observer* observer = nullptr;
};

extern "C" {

// These five return nonzero if the call must end. Null `words` mark the start of an operation.
std::int32_t hostjit_observe(Context* context, std::int64_t operation, const std::int64_t* words);
std::int32_t hostjit_poll(Context* context, Place place);
std::int32_t hostjit_call_external(Context* context, const char* name, Place place,
                                   std::int64_t* words);
std::int32_t hostjit_launch_external(Context* context, const char* name, Place place,
                                     const std::int64_t* words);
std::int32_t hostjit_communicate(Context* context, Place place, std::int64_t* words);

// As `hostjit_alloc`, for the buffer that will be returned at `position`.
Block* hostjit_alloc_result(Context* context, std::int64_t bytes, std::int64_t position);
}

}  // namespace hostjit::runtime
