// The reference interpreter: runs a function at any stage of the pipeline, one element at a time.
// It is the oracle for the compiler, so it works from concrete shapes and favours being plainly
// right.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"

namespace hostjit::interp {

class Frame;
class Host;

// Called after each operation, with the values as they are then.
using Observer = std::function<void(const ir::Operation&, const Frame&)>;

struct Settings {
  std::shared_ptr<Allocator> allocator;  // null: the C library
  std::optional<std::int64_t> memory_limit;
  // The function has all its deallocs, so a buffer that none of them frees counts in `live_bytes`.
  // Otherwise a buffer also ends when no value refers to it any more.
  bool deallocs_are_complete = false;
  // Put each `alloc` that has an `offset` at that place in one arena, so that a wrong plan shows.
  bool follow_plan = false;
  Host* host = nullptr;
  // As in `Options`, for `stream_for`.
  int threads = 0;
  int streams = 0;
  const Observer* observer = nullptr;
};

// The arguments' count, kinds, dtypes and ranks have been checked; their sizes have not. Fills in
// the per-call part of `stats`, also when it throws.
std::vector<Datum> run(const ir::Function& function, std::span<const Datum> arguments,
                       const Settings& settings, Stats& stats);

// Sizes are checked at entry, before the assertions that the body starts with. If one of those
// fails too, this is its message, which tells more. The arguments are as for `run`.
std::optional<std::string> failed_precondition(const ir::Function& function,
                                               std::span<const Datum> arguments);

// The value of a scalar that is written as a number.
std::optional<Datum> literal(const ir::Value& value);

// The result of one operation that has no blocks, no `out=` and no symbols, for folding constants.
// Throws `RunError` as a run would.
Datum evaluate(const ir::Function& function, const ir::Operation& operation,
               std::span<const Datum> operands, PanelMemory* memory = nullptr);

}  // namespace hostjit::interp
