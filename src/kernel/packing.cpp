#include "kernel/packing.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "hostjit/error.hpp"

namespace hostjit::kernel {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
constexpr std::size_t max_chunk_bytes = 32 * huge_page_bytes;

// The rows of a panel that a transposition fills at a time, so that they stay in the L1 cache.
constexpr std::int64_t rows_at_once = 64;

template <typename T>
void fill_panels(const T* source, bool transposed, std::int64_t columns, const Tensor& packed) {
  const std::int64_t depth = packed.shape()[1];
  const std::int64_t width = packed.shape()[2];
  T* panel = static_cast<T*>(packed.data());
  for (std::int64_t first = 0; first < columns; first += width, panel += depth * width) {
    const std::int64_t used = std::min(width, columns - first);
    if (used < width) {
      std::fill_n(panel, depth * width, T{0});
    }
    if (!transposed) {
      for (std::int64_t row = 0; row < depth; ++row) {
        std::copy_n(source + row * columns + first, used, panel + row * width);
      }
      continue;
    }
    for (std::int64_t top = 0; top < depth; top += rows_at_once) {
      const std::int64_t bottom = std::min(depth, top + rows_at_once);
      for (std::int64_t column = 0; column < used; ++column) {
        for (std::int64_t row = top; row < bottom; ++row) {
          panel[row * width + column] = source[(first + column) * depth + row];
        }
      }
    }
  }
}

}  // namespace

WeightPacker::Weight WeightPacker::pack(const Weight& weight, bool transposed) {
  Weight& known = packed_[{weight, transposed}];
  if (known != nullptr) {
    return known;
  }
  const Tensor& matrix = weight->tensor;
  const std::int64_t depth = matrix.shape()[transposed ? 1 : 0];
  const std::int64_t columns = matrix.shape()[transposed ? 0 : 1];
  const std::int64_t width = panel_bytes_ / size_of(matrix.dtype());
  Tensor packed = allocate(matrix.dtype(), std::array{(columns + width - 1) / width, depth, width});
  if (matrix.dtype() == DType::f32) {
    fill_panels(static_cast<const float*>(matrix.data()), transposed, columns, packed);
  } else {
    fill_panels(static_cast<const double*>(matrix.data()), transposed, columns, packed);
  }
  known = std::make_shared<const ir::Weight>(ir::Weight{std::move(packed), {}, {}});
  return known;
}

// A model's weights lie side by side on huge pages, which spares a stream through them most of its
// TLB misses. A program with few weights is not worth a page.
Tensor WeightPacker::allocate(DType dtype, std::span<const std::int64_t, 3> shape) {
  const auto bytes = static_cast<std::size_t>(shape[0] * shape[1] * panel_bytes_);
  total_bytes_ += bytes;
  if (total_bytes_ < huge_page_bytes / 4) {
    return Tensor::empty(dtype, shape);
  }
  if (room_.size() < bytes) {
    // Pages that are never touched cost nothing, so chunks can grow with the model.
    const std::size_t usable = std::max(bytes, std::min(total_bytes_, max_chunk_bytes));
    std::size_t length = (usable / huge_page_bytes + 2) * huge_page_bytes;
    void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw RunError("out of memory for packed weights");
    }
    chunk_ = std::shared_ptr<void>(start, [length](void* mapped) { munmap(mapped, length); });
    // Only advice: without it the memory works all the same.
    madvise(start, length, MADV_HUGEPAGE);
    std::align(huge_page_bytes, usable, start, length);
    room_ = {static_cast<std::byte*>(start), length};
  }
  Tensor tensor(dtype, room_.data(), shape, {}, chunk_);
  room_ = room_.subspan(bytes);
  return tensor;
}

}  // namespace hostjit::kernel
