// Heights in every sample at once, as fractions of each sample's lower bound, four to a register.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace hostjit::analysis::planner {

inline constexpr std::size_t lane_count = 4;
using Lanes = float __attribute__((vector_size(lane_count * sizeof(float))));

inline Lanes higher(Lanes left, Lanes right) { return left > right ? left : right; }

inline float highest(Lanes lanes) {
  return std::max(std::max(lanes[0], lanes[1]), std::max(lanes[2], lanes[3]));
}

inline bool differ(Lanes left, Lanes right) {
  return highest(higher(left - right, right - left)) > 0;
}

inline void raise(std::span<Lanes> heights, std::span<const Lanes> least) {
  for (std::size_t group = 0; group < heights.size(); ++group) {
    heights[group] = higher(heights[group], least[group]);
  }
}

// A row for each buffer, all zero at first. Lanes past the last sample stay zero.
class HeightTable {
 public:
  HeightTable(std::size_t rows, std::size_t samples)
      : width_((samples + lane_count - 1) / lane_count), groups_(rows * width_) {}

  // The groups of lanes in a row.
  std::size_t width() const { return width_; }

  std::span<Lanes> operator[](std::size_t row) { return {&groups_[row * width_], width_}; }
  std::span<const Lanes> operator[](std::size_t row) const {
    return {&groups_[row * width_], width_};
  }

  void set(std::size_t row, std::size_t sample, float height) {
    (*this)[row][sample / lane_count][sample % lane_count] = height;
  }

 private:
  std::size_t width_;
  std::vector<Lanes> groups_;
};

}  // namespace hostjit::analysis::planner
