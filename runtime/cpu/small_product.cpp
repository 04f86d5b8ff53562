// Products so small that locking BLAS's buffers and packing both operands would dominate, such as
// the heads of attention. Tiles of c stay in registers, and a is read where it lies. The same
// tiles multiply a few rows by a large matrix, band by band, in less time than BLAS takes to pack
// it.
#include <algorithm>
#include <cstring>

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

// More rows of b at a time would compete for the sets of the L1 cache.
constexpr std::int64_t band_rows = 8;
constexpr std::int64_t max_banded_rows = 12;

// A row of a tile is two vectors. With six rows, the sums take 12 of x86's 16 vector registers.
constexpr int tile_vectors = 2;
constexpr int tile_rows = 6;

// Everything is inlined into a function that is compiled for vectors of `Bytes`.
// The tiles of a band add to c, and prefetch the next band.
template <typename T, int Bytes, bool IsBand>
struct Tiles {
  // GCC applies the attribute to a dependent type only in a typedef.
  typedef T Lanes __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
  static constexpr std::int64_t lanes = Bytes / sizeof(T);
  static constexpr std::int64_t width = tile_vectors * lanes;

  // `tile.b` has `width` adjacent elements in each row, even where c has fewer.
  template <int Rows>
  [[gnu::always_inline]] static void multiply_tile(const Product<T>& tile) {
    Lanes sums[Rows][tile_vectors] = {};
    for (std::int64_t term = 0; term < tile.b.rows; ++term) {
      const T* factors = tile.b.data + term * tile.b.row_stride;
      if constexpr (IsBand) {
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
      if constexpr (IsBand) {
        Lanes before;
        std::memcpy(&before, &c.at(row, first), Bytes);
        values += before;
      }
      std::memcpy(&c.at(row, first), &values, Bytes);
      return;
    }
    for (std::int64_t column = first; column < std::min(first + lanes, c.columns); ++column) {
      c.at(row, column) =
          IsBand ? c.at(row, column) + values[column - first] : values[column - first];
    }
  }

  [[gnu::always_inline]] static Matrix<T> pack(const Matrix<T>& b, T* room) {
    if (b.columns < width) {
      std::fill_n(room, b.rows * width, T{0});
    }
    for (std::int64_t column = 0; column < b.columns; ++column) {
#pragma GCC unroll 4
      for (std::int64_t term = 0; term < b.rows; ++term) {
        room[term * width + column] = b.at(term, column);
      }
    }
    return {room, b.rows, width, width, 1};
  }

  [[gnu::always_inline]] static void multiply(const Product<T>& product) {
    alignas(Bytes) T room[max_terms * width];
    for (std::int64_t column = 0; column < product.c.columns; column += width) {
      Product<T> panel = product.some_columns(column, width);
      if (panel.b.columns < width || panel.b.column_stride != 1) {
        panel.b = pack(panel.b, room);
      }
      const std::int64_t rows = panel.c.rows;
      std::int64_t row = 0;
      for (; row + tile_rows <= rows; row += tile_rows) {
        multiply_tile<tile_rows>(panel.some_rows(row, tile_rows));
      }
      if (row + 4 <= rows) {
        multiply_tile<4>(panel.some_rows(row, 4));
        row += 4;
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
template <bool IsBand, typename T>
[[gnu::target("avx2,fma")]] void multiply_with_avx2(const Product<T>& product) {
  Tiles<T, 32, IsBand>::multiply(product);
}
#endif

template <bool IsBand, typename T>
void multiply_tiles(const Product<T>& product) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    multiply_with_avx2<IsBand>(product);
    return;
  }
#endif
  Tiles<T, 16, IsBand>::multiply(product);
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
  if (rows == 1 || columns == 1) {
    return terms <= max_vector_terms && rows * columns * terms <= max_vector_multiply_adds;
  }
  return rows * columns * terms <= max_multiply_adds;
}

template <typename T>
void multiply_small(const Product<T>& product) {
  multiply_tiles<false>(product);
}

// One row is `gemv`, which packs nothing.
template <typename T>
bool suits_bands(const Product<T>& product) {
  return product.b.column_stride == 1 && product.c.column_stride == 1 && product.c.rows > 1 &&
         product.c.rows <= max_banded_rows && product.c.columns > max_side;
}

template <typename T>
void multiply_by_bands(const Product<T>& product) {
  multiply_tiles<false>(product.some_terms(0, band_rows));
  for (std::int64_t first = band_rows; first < product.b.rows; first += band_rows) {
    multiply_tiles<true>(product.some_terms(first, band_rows));
  }
}

template bool suits_bands(const Product<float>&);
template bool suits_bands(const Product<double>&);
template void multiply_by_bands(const Product<float>&);
template void multiply_by_bands(const Product<double>&);
template bool is_small(const Product<float>&);
template bool is_small(const Product<double>&);
template void multiply_small(const Product<float>&);
template void multiply_small(const Product<double>&);

}  // namespace hostjit::runtime
