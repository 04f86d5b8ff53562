// Cuts a batch of matmuls into blocks, shares those among threads, and gives the sums of
// each to the epilogue while they are in the cache.
#include <cstdlib>
#include <memory>
#include <span>

#include "runtime/abi.hpp"
#include "runtime/cpu/matmul/blas.hpp"
#include "runtime/cpu/matmul/prefetch.hpp"
#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/quantized/kernels.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime {
namespace matmul {
namespace {

constexpr std::int64_t block_rows = 48;
// A block that packs its operands is larger, so that they are used more.
constexpr std::int64_t panelled_rows = 192;
constexpr std::int64_t quantized_rows = 128;
constexpr std::int64_t panelled_groups = 4;
// Blocks of this side cost BLAS under a tenth more than the whole.
constexpr std::int64_t blas_side = 512;
constexpr std::int64_t stack_bytes = std::int64_t{48} << 10;
// With this many blocks for each thread, an uneven share loses less than smaller blocks would.
constexpr std::int64_t ample_blocks = 4;

std::int64_t sum_bytes_of(const Matmul& given) {
  return given.b_dtype == static_cast<std::int64_t>(DType::f64) ? sizeof(double) : sizeof(float);
}

bool is_quantized(const Matmul& given) {
  return given.b_dtype == static_cast<std::int64_t>(DType::u8);
}

std::int64_t a_bytes_of(const Matmul& given) {
  return is_quantized(given) ? 1 : sum_bytes_of(given);
}

// A unit's time does 16 bytes' worth of multiply-adds, and reading b is worth three rows.
std::int64_t work_of(const Matmul& given, std::int64_t rows, std::int64_t columns) {
  return saturating_product(saturating_product(std::max(rows, rows + 3), columns),
                            given.terms / 16 * a_bytes_of(given) + given.epilogue_work);
}

// What all blocks share, with all the columns of the first matmul.
[[gnu::always_inline]] inline Block model_of(const Matmul& given, std::int64_t rows) {
  const auto dtype = static_cast<DType>(given.b_dtype);
  auto method = given.is_packed != 0 || is_quantized(given) ? Method::tiles
                                                            : static_cast<Method>(given.method);
  if (method != Method::tiles) {
    const Shape shape{rows,
                      given.columns,
                      given.terms,
                      given.a_term_stride == 1,
                      given.b_term_stride == 1,
                      given.b_column_stride == 1,
                      bytes_of(dtype) != sum_bytes_of(given)};
    method = is_able(method, shape) ? method : choose(shape, isa());
  }
  return {method,
          nullptr,
          rows,
          1,
          given.a_term_stride,
          nullptr,
          {given.b, dtype, given.terms, given.columns, given.b_term_stride, given.b_column_stride},
          given.is_packed != 0,
          saturating_product(given.terms, given.columns) > max_near_bytes / 4,
          given.c,
          given.columns,
          static_cast<Format>(given.format),
          given.group};
}

// A small matmul is one block, and planning it would take as long as the work.
bool is_small(const Matmul& given, const Matmul::Axis& axis) {
  return given.rank == 1 && axis.b_stride == 0 && axis.extent > 0 && axis.extent <= block_rows &&
         given.columns > 0 && work_of(given, axis.extent, given.columns) < min_parallel_work &&
         axis.extent * (given.columns + 16) * sum_bytes_of(given) <= stack_bytes;
}

std::int32_t solve_small(const Matmul& given, const Matmul::Axis& axis, Epilogue epilogue) {
  Block block = model_of(given, axis.extent);
  std::byte* rows[block_rows];
  for (std::int64_t row = 0; row < axis.extent; ++row) {
    rows[row] = given.a + row * axis.a_stride * a_bytes_of(given);
  }
  block.rows = rows;
  if (epilogue == nullptr) {
    multiply(block);
    return 0;
  }
  alignas(64) std::byte sums[stack_bytes + slack_bytes];
  block.sums = sums;
  block.pitch = divide_up(given.columns, 16) * 16;
  multiply(block);
  return epilogue(reinterpret_cast<const std::int64_t*>(&axis + 1), 0, axis.extent, 0,
                  given.columns, sums, block.pitch);
}

class Problem {
 public:
  Problem(const Matmul& given, Epilogue epilogue)
      : given_(given),
        epilogue_(epilogue),
        axes_(reinterpret_cast<const Matmul::Axis*>(&given + 1), given.rank),
        sum_bytes_(sum_bytes_of(given)) {
    // Matmuls that share b are one taller matmul.
    bool shares_b = true;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      shares_b = shares_b && (axis->b_stride == 0 || axis->extent == 1);
      std::int64_t& count = shares_b ? rows_ : batch_;
      count = saturating_product(count, axis->extent);
    }
    model_ = model_of(given, rows_);
    has_even_rows_ = rows_ == axes_.back().extent && rows_ > 1;
  }

  std::int32_t solve(Context& context) {
    if (rows_ == 0 || batch_ == 0 || model_.b.columns == 0) {
      return 0;
    }
    choose_blocks(context);
    return parallel_for(context, saturating_product(batch_, down_ * across_),
                        work_of(given_, height_, width_),
                        [&](std::int64_t begin, std::int64_t end) { return compute(begin, end); });
  }

 private:
  void choose_blocks(const Context& context) {
    const std::int64_t columns = model_.b.columns;
    const std::int64_t group =
        sum_bytes_ == sizeof(float) ? group_bytes / sizeof(float) : group_bytes / sizeof(double);
    if (model_.method == Method::blas) {
      // How BLAS rounds an element depends on the block around it, so the threads have no say.
      return cut(even_part(rows_, blas_side, 1), even_part(columns, blas_side, group));
    }
    const bool packs = model_.method == Method::panels;
    const std::int64_t unit = is_quantized(given_) ? matrix_rows : tile_rows;
    const std::int64_t height = even_part(rows_,
                                          packs                  ? panelled_rows
                                          : is_quantized(given_) ? quantized_rows
                                                                 : block_rows,
                                          unit);
    // Slices of K that go across many panels would cut the streams through them short.
    const bool is_sliced =
        model_.is_packed &&
        model_.b.rows > (bytes_of(model_.b.dtype) < sum_bytes_ ? copied_terms : max_prefetch_steps);
    const bool is_thin = model_.method == Method::bands || height <= tile_rows;
    const std::int64_t groups = packs       ? panelled_groups
                                : is_sliced ? (height == 1 ? 2 : 1)
                                : is_thin   ? stack_bytes / group_bytes / height
                                            : 1;
    cut(height, even_part(columns, groups * group, group));
    const std::int64_t threads =
        threads_for(context, saturating_product(batch_, work_of(given_, rows_, columns)));
    const auto is_uneven = [&] {
      const std::int64_t blocks = saturating_product(batch_, down_ * across_);
      return blocks < ample_blocks * threads && blocks % threads != 0;
    };
    for (std::int64_t parts = across_; threads > 1 && width_ > group && is_uneven();) {
      cut(height_, divide_up(columns, ++parts * group) * group);
    }
    for (std::int64_t parts = down_; threads > 1 && height_ > 2 * unit && is_uneven();) {
      cut(divide_up(rows_, ++parts * unit) * unit, width_);
    }
  }

  void cut(std::int64_t height, std::int64_t width) {
    height_ = height;
    width_ = width;
    down_ = height >= rows_ ? 1 : divide_up(rows_, height);
    across_ = width >= model_.b.columns ? 1 : divide_up(model_.b.columns, width);
  }

  // Points the block at its operands.
  void locate(std::int64_t top, std::int64_t height, std::byte** rows, std::byte*& b) const {
    for (std::int64_t row = 0; row < height;) {
      std::int64_t a_offset = 0;
      std::int64_t b_offset = 0;
      std::int64_t index = top + row;
      std::int64_t evenly = axes_.back().extent;
      for (auto axis = axes_.rbegin(); index != 0; ++axis) {
        const std::int64_t position = index < axis->extent ? index : index % axis->extent;
        index = index < axis->extent ? 0 : index / axis->extent;
        a_offset += position * axis->a_stride;
        b_offset += position * axis->b_stride;
        evenly -= axis == axes_.rbegin() ? position : 0;
      }
      b = model_.b.data + b_offset * bytes_of(model_.b.dtype);
      const std::int64_t stride = axes_.back().a_stride;
      for (const std::int64_t end = row + std::min(evenly, height - row); row < end;
           ++row, a_offset += stride) {
        rows[row] = given_.a + a_offset * a_bytes_of(given_);
      }
    }
  }

  // Successive blocks share their rows, which stay in the cache while b streams by.
  std::int32_t compute(std::int64_t begin, std::int64_t end) const {
    Block block = model_;
    block.pitch = epilogue_ == nullptr ? given_.columns : divide_up(width_, 16) * 16;
    const bool copies_rows = has_even_rows_ && model_.method == Method::panels &&
                             model_.term_stride != 1 && model_.is_far;
    const std::int64_t sums_bytes = epilogue_ == nullptr ? 0 : height_ * block.pitch * sum_bytes_;
    const std::int64_t bytes =
        sums_bytes + (copies_rows ? height_ * (copied_row_pitch * sum_bytes_ + 8) : 0);
    alignas(64) std::byte stack[stack_bytes + slack_bytes];
    const std::unique_ptr<void, decltype(&std::free)> heap(
        bytes > stack_bytes ? std::aligned_alloc(64, divide_up(bytes + slack_bytes, 64) * 64)
                            : nullptr,
        &std::free);
    block.sums = bytes > stack_bytes ? static_cast<std::byte*>(heap.get()) : stack;
    if (block.sums == nullptr) {
      return out_of_memory;
    }
    std::byte* const room_for_rows = copies_rows ? block.sums + sums_bytes : nullptr;
    std::byte* rows[blas_side];
    block.rows = rows;

    const auto* arguments = reinterpret_cast<const std::int64_t*>(axes_.data() + axes_.size());
    std::int64_t across = begin == 0 ? 0 : begin % across_;
    std::int64_t down = begin == 0 ? 0 : begin / across_ % down_;
    std::int64_t matmul = begin == 0 ? 0 : begin / across_ / down_;
    std::byte* b = nullptr;
    for (std::int64_t item = begin; item < end; ++item) {
      const std::int64_t top = matmul * rows_ + down * height_;
      const std::int64_t left = across * width_;
      block.height = std::min(height_, rows_ - down * height_);
      if (item == begin || across == 0) {
        locate(top, block.height, rows, b);
      }
      block.room_for_rows = block.height > 1 ? room_for_rows : nullptr;
      block.b.columns = std::min(width_, model_.b.columns - left);
      block.b.data = b + (is_quantized(given_)
                              ? left / Quantized::panel * block.layout().panel_bytes()
                              : left * (block.is_packed ? block.b.rows : block.b.column_stride) *
                                    bytes_of(block.b.dtype));
      if (epilogue_ == nullptr) {
        block.sums = given_.c + (top * block.pitch + left) * sum_bytes_;
      }
      if (block.method != Method::blas || !has_even_rows_ ||
          !multiply_with_blas(block, axes_.back().a_stride)) {
        multiply(block);
      }
      if (const std::int32_t status = epilogue_ == nullptr
                                          ? 0
                                          : epilogue_(arguments, top, top + block.height, left,
                                                      block.b.columns, block.sums, block.pitch)) {
        return status;
      }
      across = across + 1 < across_ ? across + 1 : 0;
      down = across > 0 ? down : down + 1 < down_ ? down + 1 : 0;
      matmul += across == 0 && down == 0 ? 1 : 0;
    }
    return 0;
  }

  const Matmul& given_;
  Epilogue epilogue_;
  std::span<const Matmul::Axis> axes_;
  Block model_;
  std::int64_t sum_bytes_;
  bool has_even_rows_ = false;
  std::int64_t rows_ = 1;  // of each matmul
  std::int64_t batch_ = 1;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
};

}  // namespace

void multiply(const Block& block) {
  static const auto routine = routines_for(isa()).multiply;
  if (block.b.dtype == DType::u8) {
    return kernel_for(block.format).multiply(block);
  }
  // A recurrent layer reads one matrix again and again. If that is about the size of a cache, it
  // stays there only if each pass begins with what the last has ended with.
  constexpr std::int64_t piece = 128;
  constexpr std::int64_t most_bytes = std::int64_t{4} << 20;
  thread_local const std::byte* read_forwards = nullptr;
  const std::int64_t column_bytes = block.b.rows * bytes_of(block.b.dtype);
  if (!block.is_packed || !block.is_far || block.height > 2 ||
      column_bytes * block.b.columns > most_bytes ||
      std::exchange(read_forwards, block.b.data) != block.b.data) {
    return routine(block);
  }
  read_forwards = nullptr;
  for (std::int64_t left = (block.b.columns - 1) / piece * piece; left >= 0; left -= piece) {
    Block part = block;
    part.b.data += left * column_bytes;
    part.b.columns = std::min(piece, block.b.columns - left);
    part.sums += left * std::max(bytes_of(block.b.dtype), bytes_of(DType::f32));
    routine(part);
  }
}

}  // namespace matmul

std::int32_t hostjit_matmul(Context* context, const Matmul* matmul, Epilogue epilogue) {
  const auto& axis = *reinterpret_cast<const Matmul::Axis*>(matmul + 1);
  return matmul::is_small(*matmul, axis) ? matmul::solve_small(*matmul, axis, epilogue)
                                         : matmul::Problem(*matmul, epilogue).solve(*context);
}

}  // namespace hostjit::runtime
