// Questions about the memory that a strided tensor covers.
#pragma once

#include <cstdint>

#include "hostjit/tensor.hpp"

namespace hostjit {

// The addresses from a tensor's lowest byte to just past its highest. Empty if it has no elements.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool overlaps(const ByteRange& other) const { return begin < other.end && other.begin < end; }
};

ByteRange byte_range(const Tensor& tensor);

// Whether two indices may name one element. Dimensions that interleave count as overlapping.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace hostjit
