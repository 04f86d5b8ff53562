// Winograd's method for 3 x 3 windows. The image's tiles and the filters are polynomials, which are
// multiplied at a few points: one matmul for each point, over the channels.
#include "runtime/cpu/convolution/phase.hpp"
#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime::convolution {
namespace {

constexpr std::int64_t columns = matmul::group_bytes / sizeof(float);
constexpr std::int64_t line_floats = 16;
// The points of a block of tiles stay in the second cache, beside the filters that stream by.
constexpr std::int64_t block_floats = 96 << 10;
// With fewer tiles in a block, the matmuls would wait for those.
constexpr std::int64_t least_tiles = 24;
constexpr std::int64_t most_tiles = 48;
// So many neighbours go to the epilogue together.
constexpr std::int64_t finished_pixels = 16;

const Routines& vectors() {
  static const Routines routines = routines_for(isa()).convolution;
  return routines;
}

class Winograd {
 public:
  explicit Winograd(const Phase& phase)
      : phase_(phase),
        side_(winograd_side(static_cast<WindowMethod>(phase.given.filters.method))),
        points_((side_ + 2) * (side_ + 2)),
        wide_(divide_up(phase.x.count, side_)),
        high_(divide_up(phase.y.count, side_)),
        tiles_(phase.given.batch * high_ * wide_),
        // An odd number of lines spreads the rows over the cache's sets.
        pitch_((divide_up(phase.inputs, line_floats) | 1) * line_floats),
        across_(divide_up(phase.outputs, columns)) {}

  std::int32_t solve(Context& context) {
    const std::int64_t work =
        columns * (points_ * phase_.inputs / 4 + side_ * side_ * phase_.given.epilogue_work);
    const std::int64_t fitting =
        block_floats / (points_ * (pitch_ + columns)) / matmul::tile_rows * matmul::tile_rows;
    height_ =
        matmul::even_part(tiles_, std::clamp(fitting, least_tiles, most_tiles), matmul::tile_rows);
    const std::int64_t threads = threads_for(context, saturating_product(tiles_ * across_, work));
    if (divide_up(tiles_, height_) * across_ < threads) {
      height_ =
          divide_up(tiles_, divide_up(threads, across_) * matmul::tile_rows) * matmul::tile_rows;
    }
    return parallel_for(context, divide_up(tiles_, height_) * across_, height_ * work,
                        [&](std::int64_t begin, std::int64_t end) { return compute(begin, end); });
  }

 private:
  std::int32_t compute(std::int64_t begin, std::int64_t end) const {
    const std::int64_t input_stride = (height_ * pitch_) | line_floats;
    const std::int64_t output_stride = height_ * columns + line_floats;
    const std::int64_t word = sizeof(float);
    const Scratch scratch{points_ * input_stride * word, points_ * output_stride * word,
                          pitch_ * word};
    if (!scratch) {
      return out_of_memory;
    }
    auto* const inputs = scratch.part<float>(0);
    auto* const outputs = scratch.part<float>(1);
    std::fill_n(scratch.part<float>(2), pitch_, 0);
    std::byte* rows[most_tiles];
    matmul::Block block{};
    block.method = matmul::Method::tiles;
    block.rows = rows;
    block.term_stride = 1;
    block.is_packed = block.is_far = true;
    block.pitch = columns;
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t first = item / across_ * height_;
      const std::int64_t left = item % across_ * columns;
      const std::int64_t width = std::min(columns, phase_.outputs - left);
      block.height = std::min(height_, tiles_ - first);
      for (std::int64_t tile = 0; (item == begin || left == 0) && tile < block.height; ++tile) {
        spread(first + tile, scratch.part<float>(2), inputs + tile * pitch_, input_stride);
      }
      block.b = {phase_.packed + left * points_ * phase_.inputs * word,
                 DType::f32,
                 phase_.inputs,
                 width,
                 line_floats,
                 1};
      for (std::int64_t point = 0; point < points_; ++point) {
        for (std::int64_t tile = 0; tile < block.height; ++tile) {
          rows[tile] = reinterpret_cast<std::byte*>(inputs + point * input_stride + tile * pitch_);
        }
        block.sums = reinterpret_cast<std::byte*>(outputs + point * output_stride);
        matmul::multiply(block);
        block.b.data += divide_up(width, line_floats) * line_floats * phase_.inputs * word;
      }
      for (std::int64_t tile = 0, count = 0; tile < block.height; tile += count) {
        count = std::min(
            {block.height - tile, wide_ - (first + tile) % wide_, finished_pixels / side_});
        if (const std::int32_t status = collect(first + tile, count, outputs + tile * columns,
                                                output_stride, left, width)) {
          return status;
        }
      }
    }
    return 0;
  }

  void spread(std::int64_t tile, const float* zeros, float* points, std::int64_t stride) const {
    const Phase::Line line = phase_.line(top_of(tile));
    const std::int64_t first = phase_.x.place(tile % wide_ * side_, 0);
    const float* pixels[36];
    const float** next = pixels;
    for (std::int64_t row = 0; row < side_ + 2; ++row) {
      const std::byte* source = phase_.source(line, 0, row);
      for (std::int64_t place = first; place < first + side_ + 2; ++place) {
        *next++ = source != nullptr && phase_.x.has(place)
                      ? reinterpret_cast<const float*>(source + place * phase_.x.stride)
                      : zeros;
      }
    }
    vectors().to_points(side_, pixels, phase_.inputs, points, stride);
  }

  // The number of the tile's first line.
  std::int64_t top_of(std::int64_t tile) const {
    const std::int64_t row = tile / wide_;
    return row / high_ * phase_.y.count + row % high_ * side_;
  }

  std::int32_t collect(std::int64_t tile, std::int64_t count, const float* points,
                       std::int64_t stride, std::int64_t left, std::int64_t width) const {
    constexpr std::int64_t line_pitch = finished_pixels * columns + line_floats;
    alignas(64) float sums[4 * line_pitch + matmul::slack_bytes / sizeof(float)];
    for (std::int64_t each = 0; each < count; ++each) {
      vectors().from_points(side_, points + each * columns, stride, width,
                            sums + each * side_ * columns, columns, line_pitch);
    }
    const std::int64_t top = top_of(tile);
    const std::int64_t first = tile % wide_ * side_;
    const std::int64_t rows = std::min(side_, phase_.y.count - top % phase_.y.count);
    std::int32_t status = 0;
    for (std::int64_t row = 0; row < rows && status == 0; ++row) {
      status = phase_.finish((top + row) * phase_.x.count + first,
                             std::min(count * side_, phase_.x.count - first), left, width,
                             sums + row * line_pitch, columns);
    }
    return status;
  }

  const Phase& phase_;
  std::int64_t side_;
  std::int64_t points_;
  std::int64_t wide_;
  std::int64_t high_;
  std::int64_t tiles_;
  std::int64_t pitch_;
  std::int64_t across_;
  std::int64_t height_ = 0;
};

}  // namespace

bool suits_winograd(const Phase& phase) {
  const bool is_dense = phase.x.stride == phase.inputs * bytes_of(DType::f32);
  const std::int64_t run = is_dense ? phase.x.size : 1;
  for (std::int64_t line = 0; line < phase.given.batch * phase.y.size; ++line) {
    const std::byte* pixels = phase.line(line / phase.y.size * phase.y.count).image +
                              line % phase.y.size * phase.y.stride;
    for (std::int64_t at = 0; at < phase.x.size; at += run) {
      if (!vectors().are_moderate(reinterpret_cast<const float*>(pixels + at * phase.x.stride),
                                  run * phase.inputs)) {
        return false;
      }
    }
  }
  return true;
}

std::int32_t winograd(Context& context, const Phase& phase) {
  return Winograd(phase).solve(context);
}

}  // namespace hostjit::runtime::convolution
