// While tiles work on one part of a matrix, each step of their loops asks for a little of the next.
// A table of offsets makes that two instructions and no branch, whatever the part's layout.
#pragma once

#include "runtime/cpu/vector/strided.hpp"

namespace hostjit::runtime::matmul {

inline constexpr std::int64_t max_prefetch_steps = 1536;
inline constexpr std::array<std::uint32_t, max_prefetch_steps> no_offsets{};

struct Prefetch {
  const std::byte* start = reinterpret_cast<const std::byte*>(no_offsets.data());
  const std::uint32_t* offsets = no_offsets.data();  // for each step of a tile
  std::int64_t tile_stride = 0;
};

// For parts of this shape, which that many tiles of that many steps share. The caller sets `start`.
template <typename Isa>
Prefetch plan_prefetch(const Strided& part, std::int64_t tiles, std::int64_t steps,
                       std::uint32_t* offsets) {
  const Strided runs = part.column_stride == 1 ? part : part.transposed();
  const std::int64_t pitch = runs.row_stride * bytes_of(runs.dtype);
  const std::int64_t length = runs.columns * bytes_of(runs.dtype);
  const bool shares_runs = runs.rows < 4 * tiles;
  const std::int64_t rows = shares_runs ? runs.rows : divide_up(runs.rows, tiles);
  const std::int64_t width = shares_runs ? divide_up(length, tiles) : length;
  const std::int64_t each = std::max<std::int64_t>(steps / rows, 1);
  const auto advance =
      static_cast<std::uint32_t>(std::min<std::int64_t>(divide_up(width, each), 64));
  // Offsets that wrap around only miss their aim.
  for (std::int64_t step = 0, row = 0; step < steps; row += row + 1 < rows ? 1 : 0) {
    auto offset = static_cast<std::uint32_t>(row * pitch);
    for (const std::int64_t end = std::min(step + each, steps); step < end; offset += advance) {
      offsets[step++] = offset;
    }
  }
  return {.offsets = offsets, .tile_stride = shares_runs ? width : rows * pitch};
}

}  // namespace hostjit::runtime::matmul
