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

std::vector<Cluster> clusters_of(std::vector<Tensor*> tensors) {
  std::ranges::sort(tensors, {}, [](const Tensor* tensor) { return byte_range(*tensor).begin; });
  std::vector<Cluster> clusters;
  for (Tensor* tensor : tensors) {
    const ByteRange range = byte_range(*tensor);
    if (clusters.empty() || !clusters.back().range.overlaps(range)) {
      clusters.push_back({range});
    }
    clusters.back().range.end = std::max(clusters.back().range.end, range.end);
    clusters.back().tensors.push_back(tensor);
  }
  return clusters;
}

Tensor relocated(const Tensor& tensor, ByteRange range, void* start, std::shared_ptr<void> owner,
                 Device device) {
  const std::uintptr_t offset = tensor.element_count() > 0
                                    ? reinterpret_cast<std::uintptr_t>(tensor.data()) - range.begin
                                    : 0;
  return {tensor.dtype(),   static_cast<std::byte*>(start) + offset,
          tensor.shape(),   tensor.strides(),
          std::move(owner), device};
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
