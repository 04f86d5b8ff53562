// Depthwise convolutions, those of small groups, and pooling: the channels lie in the lanes.
#include "runtime/cpu/convolution/phase.hpp"
#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime::convolution {
namespace {

// The sums of a strip stay in the nearest cache until the epilogue has them.
constexpr std::int64_t strip_elements = 4096;

class Strips {
 public:
  explicit Strips(const Phase& phase)
      : phase_(phase),
        channels_(phase.groups * phase.outputs),
        slides_(phase.given.pooling == Convolution::none && phase.inputs == 1 &&
                phase.x.tap_step == 1 && can_slide(phase.x.taps, phase.x.step)),
        length_(divide_up(matmul::even_part(
                              phase.x.count,
                              std::max<std::int64_t>(strip_elements / channels_ / strip_unit, 1) *
                                  strip_unit,
                              strip_unit),
                          strip_unit) *
                strip_unit),
        across_(divide_up(phase.x.count, length_)) {}

  std::int32_t solve(Context& context) const {
    const std::int64_t work = phase_.taps() * phase_.inputs / 3 + phase_.given.epilogue_work;
    return parallel_for(context, phase_.lines() * across_,
                        saturating_product(length_ * channels_, work),
                        [&](std::int64_t begin, std::int64_t end) { return compute(begin, end); });
  }

 private:
  std::int32_t compute(std::int64_t begin, std::int64_t end) const {
    static const auto sum_strip = routines_for(isa()).convolution.sum_strip;
    const Axis x = phase_.x;
    Strip strip{.rows = nullptr,
                .row_count = 0,
                .window = slides_ ? x.taps : 1,
                .step = slides_ ? x.step : 1,
                .count = 0,
                .channels = channels_,
                .group = phase_.inputs,
                .pooling = phase_.given.pooling,
                .sums = nullptr,
                .pitch = divide_up(channels_, 16) * 16};
    const std::int64_t span = (length_ - 1) * strip.step + strip.window;
    const std::int64_t most_rows = phase_.taps() / strip.window;
    const Scratch scratch{length_ * strip.pitch * bytes_of(DType::f32),
                          saturating_product(most_rows, span * std::int64_t{sizeof(void*)}),
                          saturating_product(most_rows, sizeof(Strip::Row)),
                          channels_ * bytes_of(DType::f32)};
    if (!scratch) {
      return out_of_memory;
    }
    auto* const rows = scratch.part<Strip::Row>(2);
    auto* const padding = scratch.part<float>(3);
    std::fill_n(padding, channels_,
                strip.pooling == Convolution::max ? -std::numeric_limits<float>::infinity() : 0);
    const bool is_far = phase_.y.size * phase_.y.stride > 2 * matmul::max_near_bytes;
    const std::int64_t ahead = is_far ? phase_.y.step * phase_.y.stride : 0;
    strip.rows = rows;
    strip.sums = scratch.part<float>(0);
    for (std::int64_t item = begin; item < end; ++item) {
      const Phase::Line line = phase_.line(item / across_);
      const std::int64_t first = item % across_ * length_;
      const auto** pixels = scratch.part<const float*>(1);
      strip.count = std::min(length_, x.count - first);
      strip.row_count = 0;
      const std::int64_t last_read = x.place(first + strip.count - 1, x.taps - 1);
      for (std::int64_t outer = 0; outer < phase_.z.taps * phase_.y.taps; ++outer) {
        const std::byte* source =
            phase_.z.taps == 1 ? phase_.source(line, 0, outer)
                               : phase_.source(line, outer / phase_.y.taps, outer % phase_.y.taps);
        for (std::int64_t tap = 0; source != nullptr && tap < x.taps; tap += strip.window) {
          const bool is_new =
              outer + phase_.y.step >= phase_.z.taps * phase_.y.taps && tap < x.step;
          const std::int64_t filter = strip.pooling == Convolution::none
                                          ? (outer * x.taps + tap) * strip.group * channels_
                                          : 0;
          rows[strip.row_count++] = {pixels, reinterpret_cast<const float*>(phase_.packed) + filter,
                                     is_new ? ahead : 0};
          for (std::int64_t at = 0, place = x.place(first, tap); at < span; ++at) {
            *pixels++ =
                x.has(place) ? reinterpret_cast<const float*>(source + place * x.stride) : padding;
            place += place >= last_read ? 0 : slides_ ? 1 : x.step;
          }
        }
      }
      sum_strip(strip);
      if (const std::int32_t status = phase_.finish(item / across_ * x.count + first, strip.count,
                                                    0, channels_, strip.sums, strip.pitch)) {
        return status;
      }
    }
    return 0;
  }

  const Phase& phase_;
  std::int64_t channels_;
  bool slides_;
  std::int64_t length_;
  std::int64_t across_;
};

}  // namespace

std::int32_t by_channels(Context& context, const Phase& phase) {
  return Strips(phase).solve(context);
}

}  // namespace hostjit::runtime::convolution
