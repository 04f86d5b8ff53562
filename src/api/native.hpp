// One compiled variant of a program, and the glue around a call of its entry point.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"

namespace hostjit {

namespace jit {
class Code;
}

class NativeFunction {
 public:
  // `lowered` has been through the pipeline, which is not run or checked here.
  NativeFunction(const ir::Function& lowered, const Options& options);
  ~NativeFunction();

  // The arguments' count, kinds, dtypes and ranks have been checked, and those that `lowered` calls
  // `dense` are. Fills in the per-call part of `stats`, also when it throws.
  std::vector<Datum> call(std::span<const Datum> arguments, Stats& stats) const;

  std::int64_t kernel_count() const;

 private:
  std::unique_ptr<const jit::Code> code_;
  Options options_;
};

}  // namespace hostjit
