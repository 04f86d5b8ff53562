// All that a caller can see of one call, in a form that can be compared.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/element.hpp"
#include "hostjit/executable.hpp"
#include "random/checking_allocator.hpp"
#include "random/generator.hpp"

namespace hostjit::testing {

struct Outcome {
  struct Contents {
    std::string label;  // "result 0: f32[2, 3]"
    std::vector<Number> elements;
    // For each element of a result, the first argument or result that has its address.
    std::vector<std::size_t> first_holders;
  };

  // The results, then the memory behind the arguments.
  std::vector<Contents> contents;
  std::optional<std::string> error;
  bool is_run_error = false;
  // What is wrong whatever the program should compute: a leak, a bad release, a broken invariant.
  std::optional<std::string> fault;
  std::int64_t requests = 0;  // to the allocator
};

// Views of `storages`, which stand for those of the call.
std::vector<Datum> make_arguments(const Call& call, const std::vector<Tensor>& storages);

// Adds what a call that has returned left in host memory.
void record(Outcome& outcome, const Sample& sample, const std::vector<Datum>& results,
            const std::vector<Tensor>& storages);

using Runner = std::function<std::vector<Datum>(std::span<const Datum>, Stats&)>;

// `run` takes its memory from `allocator`, and has given it all back when this returns.
Outcome observe_call(const Sample& sample, const Call& call, const Runner& run,
                     CheckingAllocator& allocator);

std::optional<std::string> difference(const Outcome& expected, const Outcome& actual);

}  // namespace hostjit::testing
