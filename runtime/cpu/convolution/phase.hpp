// The geometry that all methods work with. A transposed convolution is several plain ones, its
// phases: each gives the pixels with one remainder by the strides, from some of the taps.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <numeric>

#include "base/windows.hpp"
#include "runtime/abi.hpp"
#include "runtime/cpu/matmul/block.hpp"

namespace hostjit::runtime::convolution {

// The taps of a phase along one dimension, in the order of the pixels that they read.
struct Taps {
  std::int64_t count = 0;
  std::int64_t first = 0;  // of the filter's
  std::int64_t step = 1;
};

// `phase` counts through the remainders, those of the last dimension fastest.
std::int64_t phase_count(const Filters& filters);
std::array<Taps, 3> taps_of(const Filters& filters, std::int64_t phase);

// Of one group.
inline std::int64_t inputs_of(const Filters& filters) {
  return filters.is_transposed != 0 ? filters.first / filters.groups : filters.last;
}
inline std::int64_t outputs_of(const Filters& filters) {
  return filters.is_transposed != 0 ? filters.last : filters.first / filters.groups;
}

// Along it, tap t of pixel i reads the image at `origin + i * step + t * tap_step`, and the pixel
// is the result's `first + i * spacing`.
struct Axis {
  std::int64_t count;
  std::int64_t taps;
  std::int64_t origin;
  std::int64_t step;
  std::int64_t tap_step;
  std::int64_t first;
  std::int64_t spacing;
  // Of the image, and the stride in bytes.
  std::int64_t size;
  std::int64_t stride;

  std::int64_t place(std::int64_t pixel, std::int64_t tap) const {
    return origin + pixel * step + tap * tap_step;
  }
  bool has(std::int64_t place) const { return place >= 0 && place < size; }
};

// Pixels are numbered through the batch and the axes.
class Phase {
 public:
  // The pixels that differ only along the last axis.
  struct Line {
    std::byte* image;
    std::int64_t z;
    std::int64_t y;
  };

  // `packed` has this phase's filters.
  Phase(const Convolution& given, Epilogue epilogue, std::int64_t number, std::byte* packed);

  const Convolution& given;
  std::byte* packed;
  DType dtype;
  std::int64_t groups;
  std::int64_t inputs;
  std::int64_t outputs;
  Axis z;
  Axis y;
  Axis x;

  std::int64_t taps() const { return z.taps * y.taps * x.taps; }
  std::int64_t lines() const { return given.batch * z.count * y.count; }
  Line line(std::int64_t number) const {
    const std::int64_t plane = number / y.count;
    return {given.image + plane / z.count * given.batch_stride * bytes_of(dtype), plane % z.count,
            number % y.count};
  }
  // What the line reads with these taps of the first two axes; null if that is padding.
  std::byte* source(const Line& line, std::int64_t z_tap, std::int64_t y_tap) const {
    const std::int64_t depth = z.place(line.z, z_tap);
    const std::int64_t height = y.place(line.y, y_tap);
    return z.has(depth) && y.has(height) ? line.image + depth * z.stride + height * y.stride
                                         : nullptr;
  }

  // Gives the sums of some pixels to the epilogue. The channels begin at a multiple of 64 (`f64`:
  // 32), and end at one or with the last.
  std::int32_t finish(std::int64_t first, std::int64_t count, std::int64_t left, std::int64_t width,
                      const void* sums, std::int64_t pitch) const;

 private:
  Epilogue epilogue_;
};

// One allocation, of parts that begin at cache lines.
class Scratch {
 public:
  Scratch(std::initializer_list<std::int64_t> bytes);

  explicit operator bool() const { return memory_ != nullptr; }
  template <typename T = std::byte>
  T* part(std::size_t index) const {
    return reinterpret_cast<T*>(memory_.get() + offsets_[index]);
  }

 private:
  std::array<std::int64_t, 4> offsets_{};
  std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, &std::free};
};

// These return a `KernelStatus`.
std::int32_t direct(Context& context, const Phase& phase);
std::int32_t by_channels(Context& context, const Phase& phase);
std::int32_t winograd(Context& context, const Phase& phase);
// Whether it would neither overflow nor spread a NaN.
bool suits_winograd(const Phase& phase);

// The bytes that the filters of a phase take, for the method `direct` or `channels`.
std::int64_t packed_bytes(const Filters& filters, std::int64_t taps);

}  // namespace hostjit::runtime::convolution
