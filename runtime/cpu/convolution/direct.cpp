// A convolution as a matmul whose rows are never made: a table says where each pixel has each tap,
// in the image or in a run of zeros.
#include <cstring>

#include "runtime/cpu/convolution/phase.hpp"
#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime::convolution {
namespace {

using matmul::Block;

constexpr std::int64_t near_rows = 48;
// Large filters come from memory once for each block.
constexpr std::int64_t far_rows = 96;
// A tile starts each run anew, so the taps of a line are one run where they adjoin and are short.
constexpr std::int64_t max_joined_inputs = 24;
constexpr std::int64_t ample_blocks = 4;

class Direct {
 public:
  explicit Direct(const Phase& phase)
      : phase_(phase),
        is_quantized_(phase.dtype == DType::u8),
        sum_bytes_(is_quantized_ ? bytes_of(DType::f32) : bytes_of(phase.dtype)),
        panel_(panel_columns(phase.dtype)),
        pixels_(phase.lines() * phase.x.count) {
    const std::int64_t terms = phase.taps() * phase.inputs;
    model_.method = matmul::Method::tiles;
    model_.term_stride = 1;
    model_.b = {phase.packed, phase.dtype, terms, phase.outputs, panel_, 1};
    model_.is_packed = !is_quantized_;
    model_.is_far =
        terms * phase.outputs * phase.groups * bytes_of(phase.dtype) > matmul::max_near_bytes;
    model_.format = static_cast<Format>(phase.given.format);
    model_.group = phase.given.group;
    tap_bytes_ = is_quantized_ ? Quantized{model_.format, model_.group, 0, phase.inputs}.row_bytes()
                               : phase.inputs * sum_bytes_;
    panel_bytes_ = is_quantized_ ? model_.layout().panel_bytes() : terms * panel_ * sum_bytes_;
    joins_ = !is_quantized_ && phase.groups == 1 && phase.inputs <= max_joined_inputs &&
             phase.x.taps > 1 && phase.x.tap_step * phase.x.stride == tap_bytes_;
    model_.runs = std::max<std::int64_t>(joins_ ? phase.z.taps * phase.y.taps : phase.taps(), 1);
  }

  std::int32_t solve(Context& context) {
    const std::int64_t channels = phase_.groups * phase_.outputs;
    const std::int64_t work =
        model_.b.rows / 16 * bytes_of(phase_.dtype) + phase_.given.epilogue_work;
    width_ = phase_.groups > 1 ? channels : std::min(channels, matmul::group_bytes / sum_bytes_);
    across_ = divide_up(channels, width_);
    height_ = matmul::even_part(pixels_, model_.is_far ? far_rows : near_rows, matmul::tile_rows);
    const std::int64_t threads = threads_for(context, saturating_product(pixels_, channels * work));
    for (std::int64_t down = divide_up(pixels_, height_); height_ > 2 * matmul::tile_rows &&
                                                          down * across_ < ample_blocks * threads &&
                                                          down * across_ % threads != 0;) {
      height_ = divide_up(pixels_, ++down * matmul::tile_rows) * matmul::tile_rows;
    }
    return parallel_for(context, divide_up(pixels_, height_) * across_,
                        saturating_product(height_ * width_, work),
                        [&](std::int64_t begin, std::int64_t end) { return compute(begin, end); });
  }

 private:
  std::int32_t compute(std::int64_t begin, std::int64_t end) const {
    Block block = model_;
    block.pitch = (divide_up(width_, panel_) + (phase_.groups > 1 ? 1 : 0)) * panel_;
    const std::int64_t run_bytes = tap_bytes_ * (joins_ ? phase_.x.taps : phase_.groups);
    const std::int64_t entries = saturating_product(height_, block.runs);
    const Scratch scratch{height_ * block.pitch * sum_bytes_,
                          saturating_product(entries, sizeof(void*)), run_bytes,
                          joins_ ? saturating_product(entries, run_bytes) : 0};
    if (!scratch) {
      return out_of_memory;
    }
    auto** const table = scratch.part<std::byte*>(1);
    std::memset(scratch.part(2), 0, run_bytes);
    block.rows = table;
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t top = item / across_ * height_;
      const std::int64_t left = item % across_ * width_;
      const std::int64_t width = std::min(width_, phase_.groups * phase_.outputs - left);
      block.height = std::min(height_, pixels_ - top);
      if (item == begin || left == 0) {
        locate(top, block.height, table, scratch.part(2), scratch.part(3));
      }
      block.b.columns = std::min(width, phase_.outputs);
      // What a group writes past its own channels, the next overwrites.
      for (std::int64_t group = 0; group < phase_.groups; ++group) {
        for (std::int64_t entry = 0; group > 0 && entry < block.height * phase_.taps(); ++entry) {
          table[entry] += tap_bytes_;
        }
        block.b.data = phase_.packed +
                       (group * divide_up(phase_.outputs, panel_) + left / panel_) * panel_bytes_;
        block.sums = scratch.part(0) + group * phase_.outputs * sum_bytes_;
        matmul::multiply(block);
      }
      if (const std::int32_t status =
              phase_.finish(top, block.height, left, width, scratch.part(0), block.pitch)) {
        return status;
      }
    }
    return 0;
  }

  void locate(std::int64_t top, std::int64_t height, std::byte** table, std::byte* zeros,
              std::byte* spare) const {
    const Axis x = phase_.x;
    for (std::int64_t row = 0, count = 0; row < height; row += count) {
      const Phase::Line line = phase_.line((top + row) / x.count);
      const std::int64_t first = (top + row) % x.count;
      count = std::min(x.count - first, height - row);
      std::byte** entries = table + row;
      for (std::int64_t z = 0; z < phase_.z.taps; ++z) {
        for (std::int64_t y = 0; y < phase_.y.taps; ++y) {
          std::byte* const source = phase_.source(line, z, y);
          for (std::int64_t tap = 0; tap < (joins_ ? 1 : x.taps); ++tap, entries += height) {
            const std::int64_t reach = joins_ ? (x.taps - 1) * x.tap_step : 0;
            for (std::int64_t at = 0, place = x.place(first, tap); at < count;
                 ++at, place += x.step) {
              const bool is_inside = source != nullptr && place >= 0 && place + reach < x.size;
              entries[at] = is_inside                     ? source + place * x.stride
                            : source != nullptr && joins_ ? copy_edge(source, place, spare)
                                                          : zeros;
            }
          }
        }
      }
    }
  }

  // A run that is partly padding.
  std::byte* copy_edge(const std::byte* source, std::int64_t place, std::byte*& spare) const {
    const Axis& x = phase_.x;
    std::byte* const run = std::exchange(spare, spare + x.taps * tap_bytes_);
    std::memset(run, 0, x.taps * tap_bytes_);
    const std::int64_t first = place < 0 ? divide_up(-place, x.tap_step) : 0;
    const std::int64_t end =
        place < x.size ? std::min(divide_up(x.size - place, x.tap_step), x.taps) : 0;
    if (first < end) {
      std::memcpy(run + first * tap_bytes_, source + (place + first * x.tap_step) * x.stride,
                  (end - first) * tap_bytes_);
    }
    return run;
  }

  const Phase& phase_;
  bool is_quantized_;
  std::int64_t sum_bytes_;
  std::int64_t panel_;
  std::int64_t pixels_;
  Block model_{};
  std::int64_t tap_bytes_ = 0;
  std::int64_t panel_bytes_ = 0;
  bool joins_ = false;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  std::int64_t across_ = 0;
};

}  // namespace

std::int32_t direct(Context& context, const Phase& phase) { return Direct(phase).solve(context); }

}  // namespace hostjit::runtime::convolution
