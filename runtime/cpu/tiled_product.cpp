// Products by register tiles: tiles of c stay in registers, and a is read where it lies. BLAS would
// lock its buffers and pack both operands, which is most of the time of a small product, such as a
// head of attention, and much of that of a few rows by a large matrix.
#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/cpu/product.hpp"

namespace hostjit::runtime {
namespace {

constexpr std::int64_t max_terms = 128;
constexpr std::int64_t max_side = 128;
// Up to here the tiles measured 1.1 to 4 times as fast as `gemm`; from 128^3 on they are level.
constexpr std::int64_t max_multiply_adds = 1 << 19;
// `gemv` and `dot` pack nothing, and win as soon as their call is paid for.
constexpr std::int64_t max_vector_terms = 16;
constexpr std::int64_t max_vector_multiply_adds = 128;
// Nor do the tiles, for a row by a row-major matrix, but they have only two sums in flight.
constexpr std::int64_t max_row_multiply_adds = 1024;

// A panel of b stays in the L1 cache, and a block of a in the L2.
constexpr std::int64_t max_panel_terms = 384;
constexpr std::int64_t max_block_rows = 192;
constexpr std::int64_t cache_line_bytes = 64;

// More rows of b at a time would compete for the sets of the L1 cache.
constexpr std::int64_t band_rows = 8;
constexpr std::int64_t max_banded_rows = 12;

// A row of a tile is two vectors. With six rows, the sums take 12 of x86's 16 vector registers.
constexpr int tile_vectors = 2;
constexpr int tile_rows = 6;

// The tiles of a band add to c too, and prefetch the next band.
enum class Mode : std::uint8_t { overwrite, add, band };

// Everything is inlined into a function that is compiled for vectors of `Bytes`.
template <typename T, int Bytes, Mode How>
struct Tiles {
  // GCC applies the attribute to a dependent type only in a typedef.
  typedef T Lanes __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
  static constexpr std::int64_t lanes = Bytes / sizeof(T);
  static constexpr std::int64_t width = tile_vectors * lanes;
  static constexpr std::int64_t line = cache_line_bytes / sizeof(T);
  static constexpr bool adds = How != Mode::overwrite;

  // `tile.b` has `width` adjacent elements in each row, even where c has fewer.
  template <int Rows>
  [[gnu::always_inline]] static void multiply_tile(const Product<T>& tile) {
    Lanes sums[Rows][tile_vectors] = {};
#pragma GCC unroll 2
    for (std::int64_t term = 0; term < tile.b.rows; ++term) {
      const T* factors = tile.b.data + term * tile.b.row_stride;
      if constexpr (How == Mode::band) {
        __builtin_prefetch(factors + band_rows * tile.b.row_stride, 0, 2);
      }
      Lanes low;
      Lanes high;
      std::memcpy(&low, factors, Bytes);
      std::memcpy(&high, factors + lanes, Bytes);
#pragma GCC unroll tile_rows
      for (int row = 0; row < Rows; ++row) {
        sums[row][0] += tile.a.at(row, term) * low;
        sums[row][1] += tile.a.at(row, term) * high;
      }
    }
#pragma GCC unroll tile_rows
    for (int row = 0; row < Rows; ++row) {
      store(sums[row][0], tile.c, row, 0);
      store(sums[row][1], tile.c, row, lanes);
    }
  }

  [[gnu::always_inline]] static void store(const Lanes& sums, const Matrix<T>& c, std::int64_t row,
                                           std::int64_t first) {
    // A copy, so that indexing it does not force the sums out of their registers.
    Lanes values = sums;
    if (c.column_stride == 1 && first + lanes <= c.columns) {
      if constexpr (adds) {
        Lanes before;
        std::memcpy(&before, &c.at(row, first), Bytes);
        values += before;
      }
      std::memcpy(&c.at(row, first), &values, Bytes);
      return;
    }
    for (std::int64_t column = first; column < std::min(first + lanes, c.columns); ++column) {
      c.at(row, column) =
          adds ? c.at(row, column) + values[column - first] : values[column - first];
    }
  }

  // Processors shuffle quickly only within runs of 16 bytes.
  typedef T Run __attribute__((vector_size(16)));  // NOLINT(modernize-use-using)
  static constexpr int run = 16 / sizeof(T);

  // Interleaves the first halves of the runs of two vectors, and the second halves.
  template <int... Lane>
  [[gnu::always_inline]] static void zip(const Lanes& left, const Lanes& right, Lanes* zipped) {
    zipped[0] = __builtin_shufflevector(left, right,
                                        Lane / run * run + Lane % run / 2 + Lane % 2 * lanes...);
    zipped[1] = __builtin_shufflevector(
        left, right, Lane / run * run + (Lane % run + run) / 2 + Lane % 2 * lanes...);
  }

  // Turns a run of each of a vector's worth of columns into rows of a panel.
  template <int... Lane>
  [[gnu::always_inline]] static void transpose(const T* columns, std::int64_t stride, T* rows,
                                               std::integer_sequence<int, Lane...> /*lanes*/) {
    Lanes vectors[run];
#pragma GCC unroll 4
    for (int index = 0; index < run; ++index) {
      Run low;
      Run high;
      std::memcpy(&low, columns + index * stride, sizeof low);
      std::memcpy(&high, columns + (lanes - run + index) * stride, sizeof high);
      vectors[index] = __builtin_shufflevector(low, high, Lane...);
    }
#pragma GCC unroll 2
    for (int done = 1; done < run; done *= 2) {
      Lanes zipped[run];
#pragma GCC unroll 2
      for (int index = 0; index < run; index += 2) {
        zip<Lane...>(vectors[index / 2], vectors[(index + run) / 2], zipped + index);
      }
#pragma GCC unroll 4
      for (int index = 0; index < run; ++index) {
        vectors[index] = zipped[index];
      }
    }
#pragma GCC unroll 4
    for (int index = 0; index < run; ++index) {
      const Lanes row = vectors[index];
      std::memcpy(rows + index * width, &row, Bytes);
    }
  }

  [[gnu::always_inline]] static Matrix<T> pack(const Matrix<T>& b, T* room) {
    std::int64_t done = 0;
    if (b.columns < width) {
      std::fill_n(room, b.rows * width, T{0});
    } else if (b.column_stride == 1) {
      for (; done < b.rows; ++done) {
        std::memcpy(room + done * width, &b.at(done, 0), sizeof(T) * width);
      }
    } else if (b.row_stride == 1) {
      done = b.rows / run * run;
      for (std::int64_t column = 0; column < width; column += lanes) {
        for (std::int64_t term = 0; term < done; term += run) {
          transpose(b.data + column * b.column_stride + term, b.column_stride,
                    room + term * width + column, std::make_integer_sequence<int, lanes>());
        }
      }
    }
    for (std::int64_t column = 0; done < b.rows && column < b.columns; ++column) {
#pragma GCC unroll 4
      for (std::int64_t term = done; term < b.rows; ++term) {
        room[term * width + column] = b.at(term, column);
      }
    }
    return {room, b.rows, width, width, 1};
  }

  // The part `share` of `shares` of a matrix whose rows or columns are runs of memory.
  [[gnu::always_inline]] static void prefetch(const Matrix<T>& matrix, std::int64_t share,
                                              std::int64_t shares) {
    const Matrix<T> runs = matrix.column_stride == 1 ? matrix : matrix.transposed();
    for (std::int64_t row = share; row < runs.rows; row += shares) {
      for (std::int64_t column = 0; column < runs.columns; column += line) {
        __builtin_prefetch(&runs.at(row, column), 0, 2);
      }
    }
  }

  // With `is_large`, b comes from afar: it is always packed, and the tiles of one panel share the
  // work of prefetching the next.
  [[gnu::always_inline]] static void multiply(const Product<T>& product, bool is_large) {
    alignas(Bytes) T room[max_panel_terms * width];
    const std::int64_t rows = product.c.rows;
    // Two tiles of four rows are quicker than one of six and one of two.
    const std::int64_t tall_tiles = rows / tile_rows - (rows > 2 && rows % tile_rows == 2 ? 1 : 0);
    for (std::int64_t column = 0; column < product.c.columns; column += width) {
      Product<T> panel = product.some_columns(column, width);
      if (is_large || panel.b.columns < width || panel.b.column_stride != 1) {
        panel.b = pack(panel.b, room);
      }
      const bool looks_ahead = is_large && column + width < product.c.columns;
      std::int64_t row = 0;
      for (std::int64_t tile = 0; tile < tall_tiles; ++tile, row += tile_rows) {
        if (looks_ahead) {
          prefetch(product.b.some_columns(column + width, width), tile, tall_tiles);
        }
        multiply_tile<tile_rows>(panel.some_rows(row, tile_rows));
      }
      for (; row + 4 <= rows; row += 4) {
        multiply_tile<4>(panel.some_rows(row, 4));
      }
      if (row + 2 <= rows) {
        multiply_tile<2>(panel.some_rows(row, 2));
        row += 2;
      }
      if (row < rows) {
        multiply_tile<1>(panel.some_rows(row, 1));
      }
    }
  }
};

#ifdef __x86_64__
// With wider vectors, or with more registers, BLAS has better tiles than these.
bool has_best_tiles() { return has_avx2() && !__builtin_cpu_supports("avx512f"); }

template <Mode How, typename T>
[[gnu::target("avx2,fma")]] void multiply_with_avx2(const Product<T>& product, bool is_large) {
  Tiles<T, 32, How>::multiply(product, is_large);
}
#else
bool has_best_tiles() { return false; }
#endif

template <Mode How, typename T>
void multiply_tiles(const Product<T>& product, bool is_large = false) {
#ifdef __x86_64__
  if (has_avx2()) {
    multiply_with_avx2<How>(product, is_large);
    return;
  }
#endif
  Tiles<T, 16, How>::multiply(product, is_large);
}

// The size of the fewest equal parts of at most `most`, in multiples of `unit`.
std::int64_t even_part(std::int64_t whole, std::int64_t most, std::int64_t unit) {
  return divide_up(divide_up(whole, divide_up(whole, most)), unit) * unit;
}

}  // namespace

template <typename T>
bool is_small(const Product<T>& product) {
  const std::int64_t rows = product.c.rows;
  const std::int64_t columns = product.c.columns;
  const std::int64_t terms = product.b.rows;
  if (terms > max_terms || rows > max_side || columns > max_side) {
    return false;
  }
  if (rows == 1 && columns > 1 && product.b.column_stride == 1) {
    return columns * terms <= max_row_multiply_adds;
  }
  if (rows == 1 || columns == 1) {
    return terms <= max_vector_terms && rows * columns * terms <= max_vector_multiply_adds;
  }
  return rows * columns * terms <= max_multiply_adds;
}

template <typename T>
void multiply_small(const Product<T>& product) {
  multiply_tiles<Mode::overwrite>(product);
}

// One row is `gemv`, which packs nothing.
template <typename T>
bool suits_bands(const Product<T>& product) {
  return product.b.column_stride == 1 && product.c.column_stride == 1 && product.c.rows > 1 &&
         product.c.rows <= max_banded_rows && product.c.columns > max_side;
}

template <typename T>
void multiply_by_bands(const Product<T>& product) {
  multiply_tiles<Mode::overwrite>(product.some_terms(0, band_rows));
  for (std::int64_t first = band_rows; first < product.b.rows; first += band_rows) {
    multiply_tiles<Mode::band>(product.some_terms(first, band_rows));
  }
}

// With both sides long and more than a few terms, packing a too pays for itself.
template <typename T>
bool suits_panels(const Product<T>& product) {
  const auto& [a, b, c] = product;
  const std::int64_t least_side = std::min(c.rows, c.columns);
  return a.column_stride == 1 && c.column_stride == 1 &&
         (b.row_stride == 1 || b.column_stride == 1) && least_side > max_banded_rows &&
         (least_side <= max_block_rows || b.rows <= max_vector_terms) && has_best_tiles();
}

template <typename T>
void multiply_by_panels(const Product<T>& product) {
  const std::int64_t rows = even_part(product.c.rows, max_block_rows, tile_rows);
  const std::int64_t terms = even_part(product.b.rows, max_panel_terms, 16);
  for (std::int64_t top = 0; top < product.c.rows; top += rows) {
    const Product<T> block = product.some_rows(top, rows);
    multiply_tiles<Mode::overwrite>(block.some_terms(0, terms), true);
    for (std::int64_t first = terms; first < product.b.rows; first += terms) {
      multiply_tiles<Mode::add>(block.some_terms(first, terms), true);
    }
  }
}

template bool suits_panels(const Product<float>&);
template bool suits_panels(const Product<double>&);
template void multiply_by_panels(const Product<float>&);
template void multiply_by_panels(const Product<double>&);
template bool suits_bands(const Product<float>&);
template bool suits_bands(const Product<double>&);
template void multiply_by_bands(const Product<float>&);
template void multiply_by_bands(const Product<double>&);
template bool is_small(const Product<float>&);
template bool is_small(const Product<double>&);
template void multiply_small(const Product<float>&);
template void multiply_small(const Product<double>&);

}  // namespace hostjit::runtime
