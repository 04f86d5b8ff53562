// The positions that sort the rows of a tensor.
#pragma once

#include <cstdint>

#include "runtime/abi.hpp"

namespace hostjit::runtime {

// The words of a call. After them come three for each other dimension: its size, and its strides in
// the operand and in the result.
struct SortArguments {
  const void* operand;
  std::int64_t* positions;
  std::int64_t element_bytes;
  std::int64_t is_signed;
  std::int64_t is_bool;   // any byte but zero is true
  std::int64_t infinity;  // its bits, for a float; else zero
  std::int64_t descending;
  std::int64_t length;
  std::int64_t count;  // of the positions that are wanted
  std::int64_t operand_stride;
  std::int64_t position_stride;
  std::int64_t other_dims;
};

// Stable, with NaN greatest. Returns nonzero if there is no memory for a row's keys.
extern "C" std::int32_t hostjit_argsort(Context* context, const std::int64_t* words);

}  // namespace hostjit::runtime
