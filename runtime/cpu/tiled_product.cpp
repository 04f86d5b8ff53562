// Products by register tiles: tiles of c stay in registers, and a is read where it lies. BLAS would
// lock its buffers and pack both operands, which is most of the time of a small product, such as a
// head of attention, and much of that of a few rows by a large matrix. The order of an element's
// sum depends on the number of terms alone, so a product may be cut anywhere.
#include <algorithm>
#include <cstring>
#include <memory>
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

// A panel of b stays in or near the L1 cache, and a block of a in the L2.
constexpr std::int64_t panel_bytes = std::int64_t{32} << 10;
constexpr std::int64_t max_panel_terms = 384;
constexpr std::int64_t block_bytes = std::int64_t{384} << 10;
// With more columns, a copy of the block pays for itself: its rows then share no sets of a cache.
constexpr std::int64_t most_columns_in_place = 192;
// With both sides longer, BLAS measured 1.1 to 1.3 times as fast.
constexpr std::int64_t max_panelled_side = 512;
// These would leave half of a wide tile empty.
constexpr std::int64_t few_columns = 32;
constexpr std::int64_t cache_line_bytes = 64;

// More rows of b at a time would compete for the sets of the L1 cache.
constexpr std::int64_t band_rows = 8;
constexpr std::int64_t max_banded_rows = 12;

// The sums of a tile take 12 of 16 vector registers, or with AVX-512, 24 of 32.
constexpr int tile_rows = 6;
constexpr int tile_vectors_for(int vector_bytes) { return vector_bytes == 64 ? 4 : 2; }

constexpr std::int64_t panel_terms_for(int vector_bytes) {
  return std::min(max_panel_terms, panel_bytes / vector_bytes / tile_vectors_for(vector_bytes));
}

// The tiles of a band add to c too, and prefetch the next band.
enum class Mode : std::uint8_t { overwrite, add, band };

// Everything is inlined into a function that is compiled for vectors of `Bytes`.
template <typename T, int Bytes, Mode How>
struct Tiles {
  // GCC applies the attribute to a dependent type only in a typedef.
  typedef T Lanes __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
  static constexpr std::int64_t lanes = Bytes / sizeof(T);
  static constexpr int tile_vectors = tile_vectors_for(Bytes);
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
      Lanes vectors[tile_vectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < tile_vectors; ++vector) {
        std::memcpy(&vectors[vector], factors + vector * lanes, Bytes);
      }
#pragma GCC unroll tile_rows
      for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
        for (int vector = 0; vector < tile_vectors; ++vector) {
          sums[row][vector] += tile.a.at(row, term) * vectors[vector];
        }
      }
    }
#pragma GCC unroll tile_rows
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < tile_vectors; ++vector) {
        store(sums[row][vector], tile.c, row, vector * lanes);
      }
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
                                               std::int64_t row_stride,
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
      std::memcpy(rows + index * row_stride, &row, Bytes);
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
      using Narrow = Tiles<T, std::min(Bytes, 32), How>;
      for (std::int64_t column = 0; column < width; column += Narrow::lanes) {
        for (std::int64_t term = 0; term < done; term += run) {
          Narrow::transpose(b.data + column * b.column_stride + term, b.column_stride,
                            room + term * width + column, width,
                            std::make_integer_sequence<int, Narrow::lanes>());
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
    alignas(Bytes) T room[panel_terms_for(Bytes) * width];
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
template <Mode How, typename T>
[[gnu::target("avx2,fma")]] void multiply_with_avx2(const Product<T>& product, bool is_large) {
  Tiles<T, 32, How>::multiply(product, is_large);
}

template <Mode How, typename T>
[[gnu::target("avx512f,fma")]] void multiply_with_avx512(const Product<T>& product) {
  Tiles<T, 64, How>::multiply(product, true);
}

int widest_vector_bytes() { return __builtin_cpu_supports("avx512f") ? 64 : 32; }
#else
int widest_vector_bytes() { return 16; }
#endif

template <Mode How, typename T>
void multiply_tiles(const Product<T>& product, bool is_large = false) {
#ifdef __x86_64__
  if constexpr (How != Mode::band) {
    if (is_large && widest_vector_bytes() == 64 && product.c.columns > few_columns) {
      return multiply_with_avx512<How>(product);
    }
  }
  if (has_avx2()) {
    return multiply_with_avx2<How>(product, is_large);
  }
#endif
  Tiles<T, 16, How>::multiply(product, is_large);
}

template <typename T>
Matrix<T> copy_of(const Matrix<T>& block, T* room, std::int64_t row_stride) {
  const Matrix<T> copy{room, block.rows, block.columns, row_stride, 1};
  if (block.column_stride == 1) {
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::copy_n(&block.at(row, 0), block.columns, &copy.at(row, 0));
    }
    return copy;
  }
  // In strips, so that both sides are walked a cache line at a time.
  constexpr std::int64_t strip = 8;
  for (std::int64_t first = 0; first < block.columns; first += strip) {
    const std::int64_t end = std::min(first + strip, block.columns);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      for (std::int64_t column = first; column < end; ++column) {
        copy.at(row, column) = block.at(row, column);
      }
    }
  }
  return copy;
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

// Wide tiles do worse than BLAS with few terms, where the time goes on writing c.
template <typename T>
bool suits_panels(const Product<T>& product) {
  const auto& [a, b, c] = product;
  const std::int64_t least_side = std::min(c.rows, c.columns);
  const bool is_wide = widest_vector_bytes() == 64;
  const bool takes_few_columns = !is_wide && a.column_stride == 1;
  return has_avx2() && (a.row_stride == 1 || a.column_stride == 1) && c.column_stride == 1 &&
         (b.row_stride == 1 || b.column_stride == 1) && least_side > max_banded_rows &&
         (c.columns > few_columns || takes_few_columns) &&
         (b.rows > max_vector_terms ? least_side <= max_panelled_side : !is_wide);
}

template <typename T>
void multiply_by_panels(const Product<T>& product) {
  constexpr std::int64_t line = cache_line_bytes / sizeof(T);
  const std::int64_t terms = even_part(product.b.rows, panel_terms_for(widest_vector_bytes()), 16);
  const std::int64_t row_stride = (terms / line | 1) * line;
  const std::int64_t rows =
      even_part(product.c.rows, block_bytes / std::int64_t{sizeof(T)} / row_stride, tile_rows);
  const bool copies = product.c.columns > most_columns_in_place || product.a.column_stride != 1;
  // Without the memory it is only slower.
  const std::unique_ptr<T[]> room(copies ? new (std::nothrow) T[rows * row_stride] : nullptr);
  for (std::int64_t top = 0; top < product.c.rows; top += rows) {
    for (std::int64_t first = 0; first < product.b.rows; first += terms) {
      Product<T> block = product.some_rows(top, rows).some_terms(first, terms);
      block.a = room ? copy_of(block.a, room.get(), row_stride) : block.a;
      first == 0 ? multiply_tiles<Mode::overwrite>(block, true)
                 : multiply_tiles<Mode::add>(block, true);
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
