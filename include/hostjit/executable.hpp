// Compiling a program, and calling the result.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "hostjit/allocator.hpp"
#include "hostjit/export.hpp"
#include "hostjit/external.hpp"
#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

class Communicator;

enum class Engine : std::uint8_t { jit, interp };

// How an `alloca` of static size gets its stack. One of dynamic size always takes `stacksave`.
enum class AllocaLowering : std::uint8_t { automatic, hoist, stacksave };

struct CudaOptions {
  // Replay repeated segments of launches as CUDA graphs.
  bool graphs = true;
  // Let cuBLAS round the operands of `f32` matmuls to TF32.
  bool tf32 = false;
  // Wait for the stream at the end of each call, so that the call itself reports a bad index.
  bool checked = false;
  // What `emit_code` writes PTX for, such as "sm_90". `compile` asks the device.
  std::string architecture = "sm_80";
  // A matmul of up to this many rows, at most 64, takes hostjit's own kernel. With 0, cuBLAS does
  // every one that is not quantised.
  int thin_rows = 16;
};

struct Options {
  std::string device = "cpu";  // or "cuda", "cuda:1"
  Engine engine = Engine::jit;
  AllocaLowering alloca_lowering = AllocaLowering::automatic;
  // The most threads that one call uses. 0: the least of the process's affinity, its cgroup's quota
  // and what OpenMP offers the calling thread. Calls in progress together share that many.
  int threads = 0;
  // Refuses a call whose temporaries and results would take more bytes than this.
  std::optional<std::int64_t> memory_limit;
  // Optimising passes to leave out, by name.
  std::vector<std::string> skip_passes;
  // Where temporaries and results come from. Null: the C library.
  std::shared_ptr<Allocator> allocator;
  CudaOptions cuda;
  // The most iterations of a `stream_for` in flight. 0: one for each thread, or two on a GPU.
  int streams = 0;
  // Above 1, splits chains of matmuls and collectives into a `stream_for` of that many parts.
  int split = 0;
  // What the program's `call`s and `launch`es run, by their declared names without the `@`.
  std::map<std::string, ExternalFunction, std::less<>> functions;
  std::map<std::string, ExternalKernel, std::less<>> kernels;
  // Runs the interpreter beside each call, and throws a `RunError` at the
  // first operation that differs from it or gives NaN.
  bool cross_check = false;
  // Times each operation, for `Executable::profile`.
  bool profile = false;
  // The ranks that collectives run among. Null: those that `mpirun` started, or a world of one.
  std::shared_ptr<Communicator> communicator;
  // The longest that a rank waits for the others at one point, in seconds.
  double rank_timeout = 60;
  // Of matmuls and lookups by constants: "exact", "bf16", "int8" or "int4". Rules such as
  // "int4, lm_head.*=int8" choose by the weights' names, and the last that matches holds.
  std::string precision = "exact";
};

// What may differ from one call to the next.
struct CallOptions {
  // Where a call on a GPU queues its work.
  Stream stream = nullptr;
  // Empty, or one for each result: a tensor of its dtype and shape to put it in, or nothing.
  std::span<const std::optional<Tensor>> results;

  // Each of these ends the call with a `CancelledError`. They are looked at when it starts, and
  // after about a millisecond of work, between kernels and at the back edges of loops.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token stop_token;
  // Runs where an external function would, perhaps on every iteration. What it throws passes out of
  // the call.
  std::function<bool()> should_stop;
};

// One kernel or library call, over all the calls so far.
struct OperationTime {
  std::string operations;  // their names, as in "linear gelu"
  std::vector<int> lines;  // of each, in the program's text
  std::int64_t runs = 0;
  double seconds = 0;
};

struct Stats {
  double compile_seconds = 0;  // IR to native code
  std::int64_t kernels = 0;    // distinct ones
  // The rest describes this thread's last call.
  std::int64_t allocations = 0;  // requests to the allocator, results left out
  std::int64_t peak_bytes = 0;   // needed for temporaries, on the stack too
  std::int64_t live_bytes = 0;   // temporaries not released; 0 unless there is a leak
  // Of the executable again: all that is held for its weights, in every form and on every device.
  std::int64_t weight_bytes = 0;
  // Of the last call again, on a GPU.
  std::int64_t launches = 0;  // kernels and library calls, inside a graph or not
  std::int64_t waits = 0;     // times that the host waited for the device
};

class OwnedState;

// A handle to compiled code. Any number of threads may call it at once. The code's memory is given
// back with the last handle; results may outlive it.
class HOSTJIT_API Executable {
 public:
  // Throws `ArgumentError` or `RunError`. A result that is a view of an argument has that
  // argument's `owner()`.
  std::vector<Datum> operator()(std::span<const Datum> arguments) const;
  std::vector<Datum> operator()(std::initializer_list<Datum> arguments) const {
    return (*this)(std::span(arguments.begin(), arguments.size()));
  }
  std::vector<Datum> call(std::span<const Datum> arguments, const CallOptions& options) const;

  // On a GPU, a call returns before its kernels have run. This waits for those of this thread's
  // calls that can meet a bad index or a zero divisor, and throws the `RunError` of the first that
  // did.
  void check_calls() const;

  // The program as it was given to `compile`.
  const Program& program() const;
  Device device() const;
  // Null if the program has no operation on ranks, or its world is this process alone.
  std::shared_ptr<Communicator> communicator() const;
  Stats stats() const;
  // The dearest first. Empty without `Options::profile`.
  std::vector<OperationTime> profile() const;

  // The same code, owning copies of these host tensors, which it passes as the `inout` parameters
  // of those names. Its calls leave those arguments out, and run one at a time.
  Executable with_state(const std::map<std::string, Tensor, std::less<>>& initial) const;
  // The same code and weights, with state of its own at the initial values.
  Executable clone() const;
  // A host copy of one tensor of the state.
  Tensor state(std::string_view name) const;

 private:
  friend Executable compile(const Program& program, const Options& options);
  class State;
  explicit Executable(std::shared_ptr<State> state, std::shared_ptr<OwnedState> owned = nullptr)
      : state_(std::move(state)), owned_(std::move(owned)) {}
  Stats& last_call() const;
  std::shared_ptr<State> state_;
  std::shared_ptr<OwnedState> owned_;
};

// Throws `ProgramError`.
HOSTJIT_API Executable compile(const Program& program, const Options& options = {});

// Releases the memory that is kept for later calls, and returns how many bytes that was.
HOSTJIT_API std::int64_t trim();

}  // namespace hostjit
