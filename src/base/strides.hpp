// Questions about the memory that a strided tensor covers.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "hostjit/tensor.hpp"

namespace hostjit {

// The addresses from a tensor's lowest byte to just past its highest. Empty if it has no elements.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  std::size_t bytes() const { return end - begin; }
  bool overlaps(const ByteRange& other) const { return begin < other.end && other.begin < end; }
};

ByteRange byte_range(const Tensor& tensor);

// Tensors whose ranges overlap, directly or through others, and the range of them all.
struct Cluster {
  ByteRange range;
  std::vector<Tensor*> tensors;
};
std::vector<Cluster> clusters_of(std::vector<Tensor*> tensors);

// The same view of other memory, in which `start` stands for the address `range.begin`.
Tensor relocated(const Tensor& tensor, ByteRange range, void* start, std::shared_ptr<void> owner,
                 Device device);

// Whether two indices may name one element. Dimensions that interleave count as overlapping.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace hostjit
