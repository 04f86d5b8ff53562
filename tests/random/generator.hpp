// Random programs, with arguments to call them with. A seed always gives the same sample.
//
// Floats hold small whole numbers, so every order of evaluation gives the same bits. Only "rough"
// values (from `tanh`, `softmax` and the like) do not; they never reach a comparison or a cast, nor
// an operation that would magnify their error. An operation that may fail always has its result
// used, so no pass may drop the error.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/element.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit::testing {

// The arguments of one call, as a recipe: a call may write to them, so each run needs its own.
struct Call {
  struct View {
    std::size_t storage;
    std::int64_t offset;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
  };

  std::vector<Tensor> storages;
  std::vector<std::variant<View, Number>> arguments;
};

struct Sample {
  std::string text;
  std::vector<Call> calls;
  // Whether every argument is row-major and overlaps no other.
  bool dense = true;
  // For each result, whether it may be a view of a constant, whose aliasing is unspecified.
  std::vector<bool> may_be_constant;
};

Sample generate(std::uint64_t seed);

}  // namespace hostjit::testing
