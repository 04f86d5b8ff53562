// One compiled variant of a program, and the glue around a call of its entry point.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/weights.hpp"
#include "hostjit/executable.hpp"
#include "ir/function.hpp"

namespace hostjit {

namespace jit {
class Code;
}

namespace runtime {
class Caller;
}
class GpuFunction;

class NativeFunction {
 public:
  // `lowered` has been through the pipeline, which is not run or checked here.
  NativeFunction(const ir::Function& lowered, const Options& options);
  ~NativeFunction();

  // The arguments' count, kinds, dtypes and ranks have been checked, and those that `lowered` calls
  // `dense` are. Fills in the per-call part of `stats`, also when it throws.
  std::vector<Datum> call(std::span<const Datum> arguments, const CallOptions& options,
                          Stats& stats, runtime::Caller* caller = nullptr) const;

  // See `Executable::check_calls`.
  void check_calls(bool wait) const;

  std::int64_t kernel_count() const;
  void count_weights(WeightBytes& bytes) const;
  const Options& options() const { return options_; }
  // Kept only for `Options::cross_check` and `Options::profile`.
  const ir::Function& lowered() const { return *lowered_; }

 private:
  class Call;

  struct ResultType {
    DType dtype;
    bool is_tensor;
    std::size_t rank;
  };

  std::unique_ptr<const ir::Function> lowered_;
  std::unique_ptr<const jit::Code> code_;
  std::unique_ptr<GpuFunction> gpu_;  // null on the CPU
  Options options_;
  Device device_;
  std::shared_ptr<const ir::Source> source_;
  std::vector<void*> weights_;
  std::vector<ResultType> result_types_;
  std::vector<std::size_t> written_;  // the positions of the `inout` parameters
  std::size_t argument_words_ = 0;
  std::size_t result_words_ = 0;
};

}  // namespace hostjit
