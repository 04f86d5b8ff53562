// Looking at what the compiler does with a program.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "hostjit/executable.hpp"
#include "hostjit/export.hpp"
#include "hostjit/program.hpp"

namespace hostjit {

// The passes that `compile` runs, in order.
HOSTJIT_API std::vector<std::string> pass_names();
// Those that `Options::skip_passes` may name.
HOSTJIT_API std::vector<std::string> optional_pass_names();

// The program after these passes. Its ownership is verified first.
HOSTJIT_API Program run_passes(const Program& program, std::span<const std::string> passes,
                               const Options& options = {});

// The names of the weights that `Options::precision` could lower.
HOSTJIT_API std::vector<std::string> quantizable_weights(const Program& program);

enum class CodeFormat : std::uint8_t { llvm, assembly, ptx };

// The code that `compile` makes for dense arguments. `ptx` is that of the kernels for a GPU,
// whatever `options.device` says. No GPU is needed.
HOSTJIT_API std::string emit_code(const Program& program, CodeFormat format,
                                  const Options& options = {});

// The kernels and the memory plan of a program, at given sizes. Time counts steps: the operations
// of the compiled program that compute something, in the order of the text.
struct Explanation {
  enum class Place : std::uint8_t { arena, stack, pool, result };

  struct Step {
    std::string kind;  // "kernel" or "blas"
    // Steps that run the same kernel have the same name.
    std::string name;
    // One line of IR for each operation that the step computes.
    std::vector<std::string> operations;
    int line;   // in the source text
    int depth;  // how many loops and branches hold it
  };

  struct Buffer {
    std::string name;
    std::string type;
    Place place;
    std::int64_t bytes;   // -1 if only a run can tell
    std::int64_t offset;  // in the arena
    // It holds its bytes during the steps [first_step, end_step).
    int first_step;
    int end_step;
    int line;
  };

  std::string function;
  // The values that the figures are for, with the ones that were assumed.
  std::map<std::string, std::int64_t> sizes;
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  std::int64_t arena_bytes;
  // The most bytes of arena buffers that are needed at once, from first write to true last use.
  std::int64_t lower_bound_bytes;
};

// `sizes` is as for `Program::parameter_shapes`; a size that it leaves out is taken as 16.
HOSTJIT_API Explanation explain(const Program& program,
                                const std::map<std::string, std::int64_t>& sizes = {},
                                const Options& options = {});

// Versions, the CPU and its features, BLAS and GPUs, as (label, text) in reading order.
HOSTJIT_API std::vector<std::pair<std::string, std::string>> system_info();

HOSTJIT_API std::string version();

}  // namespace hostjit
