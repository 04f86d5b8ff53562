// The arithmetic of every matmul on the CPU but BLAS's. The sums of a tile of rows and columns stay
// in registers. The order of an element's sum depends on the method and the number of terms alone,
// so a matmul may be cut anywhere.
#pragma once

#include "runtime/cpu/matmul/block.hpp"
#include "runtime/cpu/matmul/prefetch.hpp"
#include "runtime/cpu/vector/elements.hpp"

namespace hostjit::runtime::matmul {

// Strides count elements.
struct Tile {
  std::byte* const* rows;
  std::int64_t terms;
  // In a row of a: the first term within its run, and how many are left there.
  std::int64_t start;
  std::int64_t left_in_run;
  std::int64_t run;
  std::int64_t height;  // from a run to the next in `rows`
  std::int64_t term_stride;
  const void* b;
  std::int64_t b_term_stride;
  std::int64_t panel_stride;
  void* sums;
  std::int64_t pitch;
  bool adds;
  Prefetch ahead;
};

// `Kind` is the dtype of b.
template <typename Isa, DType Kind>
class Tiles {
  using T = std::conditional_t<Kind == DType::f64, double, float>;
  using L = Lanes<Isa, T>;
  using E = Elements<Isa, T>;
  using Vector = typename L::Vector;
  using Stored = typename E::template Stored<Kind>;

  static constexpr std::int64_t lanes = L::count;
  static constexpr std::int64_t panel = panel_columns(Kind);
  static constexpr std::int64_t band_terms = 12;
  // So few read several streams, which the processor fetches ahead by itself.
  static constexpr int unprefetched_rows = 2;

  // Sums take three quarters of the registers. A row or two need more vectors to hide latency.
  static constexpr int widest(std::int64_t rows) {
    return rows == 1 ? 8 : rows == 2 || Isa::registers == 32 ? 4 : 2;
  }

 public:
  static void multiply(const Block& block) {
    if (block.method == Method::dots) {
      return multiply_by_dots(block);
    }
    const std::int64_t terms = block.b.rows;
    const std::int64_t slice = slice_of(block);
    Tile tile;
    tile.run = block.runs > 1 ? terms / block.runs : terms;
    tile.height = block.height;
    tile.pitch = block.pitch;
    std::uint32_t offsets[max_prefetch_steps];
    if (block.is_far && block.height > unprefetched_rows) {
      const std::int64_t steps = std::min(slice, terms);
      const std::int64_t width = widest(block.height) * lanes;
      const Strided part =
          block.is_packed
              ? Strided{nullptr, Kind, divide_up(width, panel), steps * panel, terms * panel, 1}
              : part_of(block, 0, steps, 0, width);
      tile.ahead = plan_prefetch<Isa>(part, divide_up(block.height, tile_rows), steps, offsets);
    }
    for (std::int64_t done = 0; done == 0 || done < terms; done += slice) {
      tile.terms = std::min(slice, terms - done);
      tile.adds = done > 0;
      const std::int64_t runs = done == 0 || block.runs == 1 ? 0 : done / tile.run;
      tile.start = (done - runs * tile.run) * block.term_stride;
      tile.left_in_run = (runs + 1) * tile.run - done;
      tile.term_stride = block.term_stride;
      multiply_slice(block,
                     block.room_for_rows != nullptr ? copy_rows(block, done, tile)
                                                    : block.rows + runs * block.height,
                     done, tile);
    }
  }

  // All the rows, by 1, 2, 3, 4 or 8 vectors of columns.
  [[gnu::always_inline]] static void multiply_rows(std::int64_t height, int level, Tile& tile) {
    static constexpr auto kernels = []<int... Row>(std::integer_sequence<int, Row...>) {
      return std::array{std::array{kernel<Row + 1, 1>(), kernel<Row + 1, 2>(), kernel<Row + 1, 3>(),
                                   kernel<Row + 1, 4>(), kernel<Row + 1, 8>()}...};
    }(std::make_integer_sequence<int, tile_rows>());
    while (height > 0) {
      const std::int64_t rows = next_rows(height, tile_rows);
      kernels[rows - 1][level](tile);
      tile.ahead.start += tile.ahead.tile_stride;
      tile.rows += rows;
      tile.sums = static_cast<T*>(tile.sums) + rows * tile.pitch;
      height -= rows;
    }
  }

 private:
  // A tile of few rows has too few sums to hide latency, so the last two share their rows.
  static std::int64_t next_rows(std::int64_t left, std::int64_t most) {
    return left <= most ? left : std::min(most, (left + 1) / 2);
  }

  // Each slice of the terms is summed from zero. With more at a time, the rows of a block and two
  // groups of b would not stay in a small L2 cache.
  static std::int64_t slice_of(const Block& block) {
    if (block.method == Method::bands) {
      return band_terms;
    }
    const std::int64_t terms = block.b.rows;
    const std::int64_t most =
        block.is_packed && Kind == E::native ? max_prefetch_steps : copied_terms;
    return terms <= most ? most : divide_up(terms, divide_up(terms, most) * 16) * 16;
  }

  static std::byte* const* copy_rows(const Block& block, std::int64_t done, Tile& tile) {
    const std::int64_t stride = (block.rows[1] - block.rows[0]) / std::int64_t{sizeof(T)};
    const Strided a{block.rows[0], E::native, block.height,
                    block.b.rows,  stride,    block.term_stride};
    // The table of the copy's rows comes after it.
    auto* copy = reinterpret_cast<T*>(block.room_for_rows);
    auto** rows = reinterpret_cast<std::byte**>(copy + block.height * copied_row_pitch);
    E::copy_in(a.some_columns(done, tile.terms), copy, copied_row_pitch);
    for (std::int64_t row = 0; row < block.height; ++row) {
      rows[row] = reinterpret_cast<std::byte*>(copy + row * copied_row_pitch);
    }
    tile.start = 0;
    tile.term_stride = 1;
    return rows;
  }

  static Strided part_of(const Block& block, std::int64_t term, std::int64_t terms,
                         std::int64_t column, std::int64_t columns) {
    const Strided& b = block.b;
    const std::int64_t offset = block.is_packed ? column / panel * panel * b.rows + column % panel
                                                : column * b.column_stride;
    return {b.data + (term * b.row_stride + offset) * sizeof(Stored),
            Kind,
            terms,
            columns,
            b.row_stride,
            b.column_stride};
  }

  // Where b is read after these columns: at the next, or in the next slice or block. A run that
  // begins within a cache line shares that with the part before.
  static const std::byte* next_part(const Block& block, std::int64_t done, std::int64_t terms,
                                    std::int64_t column, std::int64_t width) {
    const bool is_last = column + width >= block.b.columns;
    const bool goes_down =
        block.method == Method::bands || (is_last && done + terms < block.b.rows);
    const Strided part =
        goes_down
            ? part_of(block, done + terms, terms, block.method == Method::bands ? column : 0, width)
            : part_of(block, is_last ? 0 : done, terms, column + width, width);
    return part.data + 63;
  }

  [[gnu::always_inline]] static void multiply_slice(const Block& block, std::byte* const* rows,
                                                    std::int64_t done, Tile& tile) {
    alignas(64) T copy[copied_terms * widest(1) * lanes];
    // Widening in the tiles would take turns from their arithmetic.
    const bool copies =
        block.method == Method::panels || (Kind != E::native && block.height > 4 * tile_rows);
    for (std::int64_t column = 0, width = 0; column < block.b.columns; column += width) {
      const std::int64_t left = block.b.columns - column;
      const std::int64_t wanted =
          std::min<std::int64_t>(widest(block.height), divide_up(left, lanes));
      const int level = wanted == 8 ? 4 : static_cast<int>(std::min<std::int64_t>(wanted, 4)) - 1;
      const int vectors = level == 4 ? 8 : level + 1;
      width = vectors * lanes;
      const Strided part =
          part_of(block, done, tile.terms, column, block.is_packed ? width : std::min(width, left));
      tile.rows = rows;
      tile.sums = reinterpret_cast<T*>(block.sums) + column;
      if (tile.ahead.tile_stride != 0) {
        tile.ahead.start = next_part(block, done, tile.terms, column, width);
      }
      tile.b = part.data;
      tile.b_term_stride = part.row_stride;
      tile.panel_stride = block.is_packed ? panel * block.b.rows : panel;
      const bool is_readable = part.columns == width && part.column_stride == 1;
      if (is_readable && !copies) {
        multiply_rows(block.height, level, tile);
        continue;
      }
      static constexpr std::array copiers{copy_vectors<1>, copy_vectors<2>, copy_vectors<3>,
                                          copy_vectors<4>, copy_vectors<8>};
      is_readable ? copiers[level](tile, copy) : E::copy_in(part, copy, width);
      tile.b = copy;
      tile.b_term_stride = width;
      tile.panel_stride = panel;
      Tiles<Isa, E::native>::multiply_rows(block.height, level, tile);
    }
  }

  [[gnu::always_inline]] static Vector load_vector(const Stored* b, int vector,
                                                   std::int64_t panel_stride) {
    return E::template load<Kind>(b + vector * lanes / panel * panel_stride +
                                  vector * lanes % panel);
  }

  template <int Vectors>
  static void copy_vectors(const Tile tile, T* copy) {
    const auto* b = static_cast<const Stored*>(tile.b);
    for (std::int64_t term = 0; term < tile.terms; ++term, b += tile.b_term_stride) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector, copy += lanes) {
        L::store(copy, load_vector(b, vector, tile.panel_stride));
      }
    }
  }

  template <int Rows, int Vectors>
  static constexpr auto kernel() -> void (*)(Tile&) {
    if constexpr (Vectors <= widest(Rows)) {
      return add_outer_products<Rows, Vectors>;
    }
    return nullptr;
  }

  template <int Rows, int Vectors>
  static void add_outer_products(Tile& tile) {
    Vector sums[Rows][Vectors] = {};
    std::byte* const* table = tile.rows;
    const auto* b = static_cast<const Stored*>(tile.b);
    const std::uint32_t* ahead = tile.ahead.offsets;
    const std::uint32_t* const last = ahead + tile.terms;
    std::int64_t offset = tile.start;
    for (std::int64_t run = tile.left_in_run; ahead != last;
         run = tile.run, offset = 0, table += tile.height) {
      const T* rows[Rows];
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        rows[row] = reinterpret_cast<const T*>(table[row]);
      }
      const std::uint32_t* const end = ahead + std::min<std::int64_t>(run, last - ahead);
      do {
        if constexpr (Rows > unprefetched_rows) {
          __builtin_prefetch(tile.ahead.start + *ahead, 0, 2);
        }
        Vector factors[Vectors];
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          factors[vector] = load_vector(b, vector, tile.panel_stride);
        }
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          const T factor = rows[row][offset];
#pragma GCC unroll 8
          for (int vector = 0; vector < Vectors; ++vector) {
            sums[row][vector] += factor * factors[vector];
          }
        }
        offset += tile.term_stride;
        b += tile.b_term_stride;
      } while (++ahead != end);
    }
    T* place = static_cast<T*>(tile.sums);
    const std::int64_t pitch = tile.pitch;
    const bool adds = tile.adds;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row, place += pitch) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        T* own = place + vector * lanes;
        L::store(own, adds ? L::load(own) + sums[row][vector] : sums[row][vector]);
      }
    }
  }

  // Memory is quicker in several streams than in one, so each column of a tile comes from another
  // quarter of the block.
  static constexpr int dot_columns = 4;
  static constexpr int dot_rows = Isa::registers == 32 ? 6 : 3;

  static void multiply_by_dots(const Block& block) {
    static constexpr auto kernels = []<int... Row>(std::integer_sequence<int, Row...>) {
      return std::array{dot_products<Row + 1>...};
    }(std::make_integer_sequence<int, dot_rows>());
    const Strided& b = block.b;
    const std::int64_t quarter = divide_up(b.columns, dot_columns);
    std::uint32_t offsets[max_prefetch_steps];
    Prefetch ahead;
    if (block.is_far && block.height > std::int64_t{2} * dot_rows &&
        b.rows / lanes <= max_prefetch_steps) {
      ahead = plan_prefetch<Isa>({nullptr, Kind, dot_columns, b.rows, quarter * b.column_stride, 1},
                                 divide_up(block.height, dot_rows), b.rows / lanes, offsets);
    }
    for (std::int64_t first = 0; first < quarter; ++first) {
      std::int64_t columns[dot_columns];
      for (int each = 0; each < dot_columns; ++each) {
        columns[each] = std::min(first + each * quarter, b.columns - 1);
      }
      if (ahead.tile_stride != 0) {
        ahead.start = b.some_columns(first + 1 < quarter ? first + 1 : b.columns, 1).data;
      }
      for (std::int64_t row = 0, rows = 0; row < block.height; row += rows) {
        rows = next_rows(block.height - row, dot_rows);
        kernels[rows - 1](block, row, columns, ahead);
        ahead.start += ahead.tile_stride;
      }
    }
  }

  // One vector of terms. If it `Overlaps` the one before, the lanes below `first_new` are left out.
  template <int Rows, bool Overlaps>
  [[gnu::always_inline]] static void add_terms(Vector (&sums)[Rows][dot_columns],
                                               std::byte* const* rows, const Stored* const* columns,
                                               std::int64_t term, T first_new = 0) {
    const auto is_new = L::positions() >= first_new;
    Vector factors[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      factors[row] = L::load(reinterpret_cast<const T*>(rows[row]) + term);
      if constexpr (Overlaps) {
        factors[row] = is_new ? factors[row] : Vector{};
      }
    }
#pragma GCC unroll 4
    for (int each = 0; each < dot_columns; ++each) {
      Vector weights = E::template load<Kind>(columns[each] + term);
      if constexpr (Overlaps) {
        weights = is_new ? weights : Vector{};
      }
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        sums[row][each] += factors[row] * weights;
      }
    }
  }

  template <int Rows>
  static void dot_products(const Block& block, std::int64_t top, const std::int64_t* columns,
                           const Prefetch& ahead) {
    Vector sums[Rows][dot_columns] = {};
    std::byte* rows[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      rows[row] = block.rows[top + row];
    }
    const Stored* starts[dot_columns];
#pragma GCC unroll 4
    for (int each = 0; each < dot_columns; ++each) {
      starts[each] =
          reinterpret_cast<const Stored*>(block.b.data) + columns[each] * block.b.column_stride;
    }
    const std::int64_t whole = block.b.rows / lanes * lanes;
    const std::int64_t prefetched = ahead.tile_stride != 0 ? whole / lanes : 0;
    for (std::int64_t step = 0; step < prefetched; ++step) {
      __builtin_prefetch(ahead.start + ahead.offsets[step], 0, 2);
      add_terms<Rows, false>(sums, rows, starts, step * lanes);
    }
    for (std::int64_t term = prefetched * lanes; term < whole; term += lanes) {
      add_terms<Rows, false>(sums, rows, starts, term);
    }
    if (const std::int64_t last = block.b.rows - lanes; whole < block.b.rows) {
      add_terms<Rows, true>(sums, rows, starts, last, static_cast<T>(whole - last));
    }
    T* place = reinterpret_cast<T*>(block.sums) + top * block.pitch;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row, place += block.pitch) {
      const std::array totals = L::sums_of_four(sums[row]);
#pragma GCC unroll 4
      for (int each = 0; each < dot_columns; ++each) {
        place[columns[each]] = totals[each];
      }
    }
  }
};

template <typename Isa>
void multiply(const Block& block) {
  switch (block.b.dtype) {
    case DType::f32:
      return Tiles<Isa, DType::f32>::multiply(block);
    case DType::f16:
      return Tiles<Isa, DType::f16>::multiply(block);
    case DType::bf16:
      return Tiles<Isa, DType::bf16>::multiply(block);
    default:
      return Tiles<Isa, DType::f64>::multiply(block);
  }
}

}  // namespace hostjit::runtime::matmul
