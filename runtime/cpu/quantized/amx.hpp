// Quantised tiles in AMX's matrix registers, 32 rows by two panels at a time. `Unit` has the
// instructions, and `Dot` does the rows that are left over.
#pragma once

#include "runtime/cpu/quantized/tiles.hpp"

namespace hostjit::runtime::matmul {

template <typename Isa, typename Dot, typename Unit>
class MatrixDot : public Dot {
  using L = Lanes<Isa, float>;
  using Vector = typename L::Vector;

  static constexpr bool is_bf16 = std::is_same_v<typename Dot::Sum, Vector>;
  static constexpr std::int64_t line = Quantized::line;

 public:
  using Sum = typename Dot::Sum;

  static void multiply(const Block& block) {
    const std::int64_t pitch = block.height > 1 ? block.rows[1] - block.rows[0] : 0;
    const auto is_uneven = [&](std::byte* row, std::byte* next) { return next - row != pitch; };
    std::byte* const* const end = block.rows + block.height;
    if (block.height < matrix_rows || block.runs > 1 || (!is_bf16 && block.group < line) ||
        std::adjacent_find(block.rows, end, is_uneven) != end) {
      return QuantizedTiles<Isa, Dot>::multiply(block);
    }
    Unit::configure();
    QuantizedTiles<Isa, MatrixDot>::multiply(block);
    Unit::release();
  }

  // Gives how many rows it did, and leaves the tile at the next.
  static std::int64_t multiply_matrices(std::int64_t height, int panels, QuantizedTile& tile) {
    std::int64_t done = 0;
    for (std::int64_t rows = 0; done + matrix_rows <= height; done += rows) {
      const bool is_tall = done + 2 * matrix_rows <= height;
      for (int panel = 0; panel < panels; panel += 2) {
        (panels == 1 ? is_tall ? add_groups<2, 1> : add_groups<1, 1>
         : is_tall   ? add_groups<2, 2>
                     : add_groups<1, 2>)(tile, panel);
      }
      rows = (is_tall ? 2 : 1) * matrix_rows;
      tile.rows += rows;
      tile.sums += rows * tile.pitch;
    }
    return done;
  }

 private:
  // Registers 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 panels.
  template <int Register, int Down, int Across>
  static void add_matrix(const std::byte* a, std::int64_t a_pitch, const std::byte* b,
                         std::int64_t b_stride) {
    constexpr int row = Register / 2;
    constexpr int panel = Register % 2;
    if constexpr (row < Down && panel < Across) {
      if constexpr (panel == 0) {
        Unit::template load<4 + row>(a + row * matrix_rows * a_pitch, a_pitch);
      }
      if constexpr (row == 0) {
        Unit::template load<6 + panel>(b + panel * b_stride, line);
      }
      Unit::template add<is_bf16, Register, 4 + row, 6 + panel>();
    }
  }

  template <int Down, int Across, int... Register>
  static void sum_group(const QuantizedTile& tile, std::int64_t at, std::int64_t end,
                        const std::byte* b, Sum (&sums)[4][matrix_rows],
                        std::integer_sequence<int, Register...> /*registers*/) {
    (Unit::template clear<Register>(), ...);
    for (; at < end; at += line, b += matrix_rows * line) {
      (add_matrix<Register, Down, Across>(tile.rows[0] + at, tile.rows[1] - tile.rows[0], b,
                                          tile.panel_stride),
       ...);
    }
    ((Register / 2 < Down && Register % 2 < Across ? Unit::template store<Register>(sums[Register])
                                                   : void()),
     ...);
  }

  template <int Down, int Across>
  static void add_groups(QuantizedTile& tile, int first_panel) {
    Vector totals[Down * matrix_rows][Across] = {};
    const std::byte* b = tile.b + first_panel * tile.panel_stride;
    for (std::int64_t at = tile.first, scaling = tile.row_groups; at < tile.end;
         at += tile.group, scaling += sizeof(RowGroup)) {
      const std::int64_t end = std::min(at + tile.group, tile.end);
      const std::byte* scales = std::exchange(b, b + (is_bf16 ? 0 : line));
      Sum sums[4][matrix_rows];
      sum_group<Down, Across>(tile, at, end, b, sums, std::make_integer_sequence<int, 4>());
      b += (end - at) * Quantized::panel;
      // As much as the register tiles would have asked for.
      const std::int64_t wanted =
          (end - at) * tile.ahead_step * Down * matrix_rows / (4 * Dot::rows);
      for (const std::byte* last = tile.ahead + wanted; tile.ahead < last; tile.ahead += line) {
        __builtin_prefetch(tile.ahead, 0, 2);
      }
      for (int row = 0; row < Down * matrix_rows; ++row) {
#pragma GCC unroll 2
        for (int panel = 0; panel < Across; ++panel) {
          const Sum sum = sums[row / matrix_rows * 2 + panel][row % matrix_rows];
          if constexpr (is_bf16) {
            totals[row][panel] = sum;
          } else {
            RowGroup group;
            std::memcpy(&group, tile.rows[row] + scaling, sizeof group);
            totals[row][panel] +=
                __builtin_convertvector(sum + group.correction, Vector) *
                L::load(reinterpret_cast<const float*>(scales + panel * tile.panel_stride)) *
                group.scale;
          }
        }
      }
    }
    for (int row = 0; row < Down * matrix_rows; ++row) {
      for (int panel = 0; panel < Across; ++panel) {
        float* own = tile.sums + row * tile.pitch + (first_panel + panel) * tile.sums_stride;
        L::store(own, tile.adds ? L::load(own) + totals[row][panel] : totals[row][panel]);
      }
    }
  }
};

}  // namespace hostjit::runtime::matmul
