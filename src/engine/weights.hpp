// Adds up the memory of weights, each piece once.
#pragma once

#include <cstdint>
#include <unordered_set>

#include "ir/weight.hpp"

namespace hostjit {

class WeightBytes {
 public:
  void add(const ir::Weight& weight);
  // A copy of the tensor that lies at `address`, on any device.
  void add(const void* address, const Tensor& tensor);
  std::int64_t total() const { return total_; }

 private:
  std::unordered_set<const void*> seen_;
  std::int64_t total_ = 0;
};

}  // namespace hostjit
