#include "base/panels.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "hostjit/error.hpp"

namespace hostjit {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
constexpr std::size_t max_chunk_bytes = 32 * huge_page_bytes;

// Each round of interleaving moves one bit of the row number into the column number.
template <typename T, int... Lane>
void transpose_square(const T* from, std::int64_t from_pitch, T* to, std::int64_t to_pitch,
                      std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int side = sizeof...(Lane);
  // NOLINTNEXTLINE(modernize-use-using): GCC applies the attribute only in a typedef
  typedef T Vector __attribute__((vector_size(side * sizeof(T))));
  Vector rows[side];
  (std::memcpy(&rows[Lane], from + Lane * from_pitch, sizeof(Vector)), ...);
#pragma GCC unroll 4
  for (int round = 1; round < side; round *= 2) {
    const Vector before[side] = {rows[Lane]...};
#pragma GCC unroll 4
    for (int row = 0; row < side / 2; ++row) {
      const Vector upper = before[row];
      const Vector lower = before[row + side / 2];
      rows[2 * row] = __builtin_shufflevector(upper, lower, (Lane / 2 + Lane % 2 * side)...);
      rows[2 * row + 1] =
          __builtin_shufflevector(upper, lower, (side / 2 + Lane / 2 + Lane % 2 * side)...);
    }
  }
  (std::memcpy(to + Lane * to_pitch, &rows[Lane], sizeof(Vector)), ...);
}

template <typename T, bool Packs>
void move_elements(const Tensor& matrix, int dim, const Tensor& panels) {
  constexpr std::int64_t side = 16 / sizeof(T);
  const std::int64_t columns = matrix.shape()[static_cast<std::size_t>(dim)];
  const std::int64_t depth = panels.shape()[1];
  const std::int64_t width = panels.shape()[2];
  const std::int64_t column_stride = dim == 0 ? depth : 1;
  const std::int64_t row_stride = dim == 0 ? 1 : columns;
  for (std::int64_t first = 0; first < columns; first += width) {
    const std::int64_t used = std::min(width, columns - first);
    T* plain = static_cast<T*>(matrix.data()) + first * column_stride;
    T* panel = static_cast<T*>(panels.data()) + first * depth;
    std::int64_t row = 0;
    for (; dim == 0 && used == width && row + side <= depth; row += side) {
      for (std::int64_t column = 0; column < width; column += side) {
        T* square = plain + column * depth + row;
        T* place = panel + row * width + column;
        constexpr std::make_integer_sequence<int, side> lanes;
        Packs ? transpose_square(square, depth, place, width, lanes)
              : transpose_square(place, width, square, depth, lanes);
      }
    }
    for (; row < depth; ++row) {
      for (std::int64_t column = 0; column < used; ++column) {
        T& element = plain[column * column_stride + row * row_stride];
        Packs ? panel[row * width + column] = element : element = panel[row * width + column];
      }
    }
  }
}

template <bool Packs>
void move_bits(const Tensor& matrix, int dim, const Tensor& panels) {
  switch (size_of(matrix.dtype())) {
    case sizeof(std::uint16_t):
      return move_elements<std::uint16_t, Packs>(matrix, dim, panels);
    case sizeof(float):
      return move_elements<float, Packs>(matrix, dim, panels);
    default:
      return move_elements<double, Packs>(matrix, dim, panels);
  }
}

}  // namespace

Tensor PanelMemory::allocate(DType dtype, std::span<const std::int64_t> shape) {
  const auto bytes = static_cast<std::size_t>(
      std::accumulate(shape.begin(), shape.end(), size_of(dtype), std::multiplies()));
  total_bytes_ += bytes;
  // A program with few weights is not worth a page.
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
  room_ = room_.subspan(std::min(room_.size(), (bytes + cache_line - 1) / cache_line * cache_line));
  return tensor;
}

Tensor pack(const Tensor& matrix, int dim, PanelMemory& memory) {
  const auto shape = packed_shape(matrix.dtype(), matrix.shape()[dim == 0 ? 0 : 1],
                                  matrix.shape()[dim == 0 ? 1 : 0]);
  Tensor panels = memory.allocate(matrix.dtype(), shape);
  const std::int64_t panel_bytes = shape[1] * shape[2] * size_of(matrix.dtype());
  std::fill_n(static_cast<std::byte*>(panels.data()) + (shape[0] - 1) * panel_bytes, panel_bytes,
              std::byte{});
  move_bits<true>(matrix, dim, panels);
  return panels;
}

void unpack(const Tensor& panels, int dim, const Tensor& matrix) {
  move_bits<false>(matrix, dim, panels);
}

}  // namespace hostjit
