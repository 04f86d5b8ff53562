#include "base/strides.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

namespace hostjit {

ByteRange byte_range(const Tensor& tensor) {
  if (tensor.element_count() == 0) {
    return {};
  }
  const auto element = static_cast<std::uintptr_t>(size_of(tensor.dtype()));
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.data());
  ByteRange range{first, first + element};
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    const std::int64_t reach = (tensor.shape()[dim] - 1) * tensor.strides()[dim];
    (reach < 0 ? range.begin : range.end) += static_cast<std::uintptr_t>(reach) * element;
  }
  return range;
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.is_dense()) {
    return false;
  }
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] > 1) {
      steps.emplace_back(std::abs(tensor.strides()[dim]), tensor.shape()[dim]);
    }
  }
  std::ranges::sort(steps);
  std::int64_t reach = 0;
  for (const auto& [stride, size] : steps) {
    if (stride <= reach) {
      return true;
    }
    reach += (size - 1) * stride;
  }
  return false;
}

}  // namespace hostjit
