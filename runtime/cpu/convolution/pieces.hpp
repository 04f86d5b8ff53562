// The work that a convolution gives its vector code. All of it is `f32`, of 16 channels or more.
#pragma once

#include "runtime/abi.hpp"

namespace hostjit::runtime::convolution {

// The vector code takes up to so many pixels at a time.
inline constexpr std::int64_t strip_unit = 8;

// Some pixels of a line, each channel of which reads only its own small group.
struct Strip {
  // Pixel i reads `pixels[i * step + t]` with tap t, of `window`.
  struct Row {
    const float* const* pixels;
    const float* filters;
    // Unless zero, the next line reads what lies so many bytes further, and nothing has yet.
    std::int64_t ahead;
  };

  const Row* rows;
  std::int64_t row_count;
  std::int64_t window;
  std::int64_t step;
  std::int64_t count;  // there is room for whole units
  std::int64_t channels;
  std::int64_t group;
  Convolution::Pooling pooling;
  float* sums;
  std::int64_t pitch;
};

// Whether the vector code can keep the pixels of such a window in registers.
constexpr bool can_slide(std::int64_t window, std::int64_t step) {
  return (window == 3 || window == 5 || window == 7) && step <= 2;
}

// Winograd's tiles give `side` pixels squared, from `side + 2` squared: one for each of their
// points. Strides count elements.
struct Routines {
  void (*sum_strip)(const Strip& strip);
  void (*to_points)(std::int64_t side, const float* const* pixels, std::int64_t channels,
                    float* points, std::int64_t stride);
  void (*from_points)(std::int64_t side, const float* points, std::int64_t stride,
                      std::int64_t channels, float* pixels, std::int64_t pitch,
                      std::int64_t line_pitch);
  // Whether all are finite, and far from overflow.
  bool (*are_moderate)(const float* values, std::int64_t count);
};

}  // namespace hostjit::runtime::convolution
