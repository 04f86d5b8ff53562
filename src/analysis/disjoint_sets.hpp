// A partition of the numbers below a count, whose parts can be merged.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace hostjit::analysis {

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : leaders_(count) {
    std::iota(leaders_.begin(), leaders_.end(), 0U);
  }

  // The one member that stands for the whole part.
  std::uint32_t leader(std::uint32_t member) {
    while (leaders_[member] != member) {
      member = leaders_[member] = leaders_[leaders_[member]];
    }
    return member;
  }

  void unite(std::uint32_t first, std::uint32_t second) {
    const std::uint32_t kept = leader(first);
    leaders_[leader(second)] = kept;
  }

 private:
  std::vector<std::uint32_t> leaders_;
};

}  // namespace hostjit::analysis
