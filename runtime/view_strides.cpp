// Decides at run time whether a reshape is a view.
#include <algorithm>
#include <span>

#include "runtime/abi.hpp"

namespace hostjit::runtime {

// Going outwards, each new dimension must lie within one run of old dimensions that step evenly
// through memory.
std::int32_t hostjit_view_strides(std::int64_t* arguments) {
  const auto rank = static_cast<std::size_t>(arguments[0]);
  const std::span sizes(arguments + 1, rank);
  const std::span strides(arguments + 1 + rank, rank);
  const auto new_rank = static_cast<std::size_t>(arguments[1 + 2 * rank]);
  const std::span new_sizes(arguments + 2 + 2 * rank, new_rank);
  const std::span new_strides(arguments + 2 + 2 * rank + new_rank, new_rank);
  if (std::ranges::count(sizes, 0) > 0) {
    std::ranges::fill(new_strides, 1);
    return 1;
  }
  std::size_t next = rank;
  std::int64_t stride = 1;
  std::int64_t left = 1;  // the elements of the current run, in steps of `stride`
  for (std::size_t dim = new_rank; dim-- > 0;) {
    while (left % new_sizes[dim] != 0) {
      if (next == 0) {
        return 0;
      }
      --next;
      if (left == 1) {
        stride = strides[next];
      } else if (sizes[next] != 1 && strides[next] != stride * left) {
        return 0;
      }
      left *= sizes[next];
    }
    new_strides[dim] = stride;
    stride *= new_sizes[dim];
    left /= new_sizes[dim];
  }
  return 1;
}

}  // namespace hostjit::runtime
