// The check mode: the interpreter runs beside compiled code, and the two are compared at every
// step.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"
#include "runtime/caller.hpp"

namespace hostjit {

// The options as a check or a profile needs them. Throws a `ProgramError` if the program cannot be
// checked.
Options for_inspection(Options options, const ir::Function& function);

struct CheckedCall {
  const ir::Function& written;
  const ir::Function& lowered;
  const Options& options;  // that made the one from the other
  std::span<const Datum> arguments;
  Stream stream;
  // Runs the compiled code.
  std::function<std::vector<Datum>(runtime::Observer&)> run;
};

// Throws a `RunError` at the first operation that gives NaN or differs, or names the first pass
// that changes a result.
std::vector<Datum> run_checked(const CheckedCall& call);

}  // namespace hostjit
