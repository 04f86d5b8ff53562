// Products of a few rows by a matrix whose columns lie along memory, as a linear layer's weight
// does. BLAS would repack that matrix, which takes longer than the arithmetic. Here each element of
// c is a dot product of two runs of memory, so the matrix is read once, where it lies.
#include <algorithm>
#include <cstring>

#include "runtime/cpu/product.hpp"

namespace hostjit::runtime {
namespace {

// With more rows, repacking pays for itself.
constexpr std::int64_t max_rows = 48;
// With fewer terms, the time goes on adding up the lanes.
constexpr std::int64_t min_terms = 32;

// Its sums and a vector of each of its rows and of one column take x86's 16 vector registers.
constexpr int tile_rows = 3;
constexpr int tile_columns = 4;
constexpr int vector_bytes = 32;

// A smaller matrix may well be in a cache.
constexpr std::int64_t least_streamed_bytes = std::int64_t{256} << 10;
constexpr std::int64_t stream_lead_bytes = 1024;

#ifdef __x86_64__
#define HOSTJIT_WITH_AVX2 gnu::target("avx2,fma")
#else
#define HOSTJIT_WITH_AVX2
#endif

template <typename T>
struct Dots {
  // GCC applies the attribute to a dependent type only in a typedef.
  typedef T Lanes __attribute__((vector_size(vector_bytes)));  // NOLINT(modernize-use-using)
  typedef T Four __attribute__((vector_size(4 * sizeof(T))));  // NOLINT(modernize-use-using)
  static constexpr std::int64_t lanes = vector_bytes / sizeof(T);
  static constexpr std::int64_t stream_lead = stream_lead_bytes / sizeof(T);

  [[HOSTJIT_WITH_AVX2, gnu::always_inline]] static Lanes load(const T* first) {
    Lanes values;
    std::memcpy(&values, first, vector_bytes);
    return values;
  }

  [[HOSTJIT_WITH_AVX2, gnu::always_inline]] static Four fold(Lanes sums) {
    if constexpr (lanes == 4) {
      return sums;
    } else {
      return __builtin_shufflevector(sums, sums, 0, 1, 2, 3) +
             __builtin_shufflevector(sums, sums, 4, 5, 6, 7);
    }
  }

  [[HOSTJIT_WITH_AVX2, gnu::always_inline]] static Four add_pairs(Four low, Four high) {
    return __builtin_shufflevector(low, high, 0, 2, 4, 6) +
           __builtin_shufflevector(low, high, 1, 3, 5, 7);
  }

  // A tile with fewer columns reads its last again. It prefetches from `ahead` on or, if `Streams`,
  // what follows each column.
  template <int Rows, bool Streams = false>
  [[HOSTJIT_WITH_AVX2]] static void multiply_tile(const Product<T>& tile, const char* ahead,
                                                  std::int64_t ahead_step) {
    const T* columns[tile_columns];
    for (std::int64_t column = 0; column < tile_columns; ++column) {
      columns[column] = &tile.b.at(0, column < tile.b.columns ? column : tile.b.columns - 1);
    }
    Lanes sums[Rows][tile_columns] = {};
    const std::int64_t whole = tile.b.rows / lanes * lanes;
    for (std::int64_t term = 0; term < whole; term += lanes, ahead += ahead_step) {
      if constexpr (!Streams) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + ahead_step / 2, 0, 2);
      }
      Lanes factors[Rows];
#pragma GCC unroll tile_rows
      for (int row = 0; row < Rows; ++row) {
        factors[row] = load(tile.a.data + row * tile.a.row_stride + term);
      }
#pragma GCC unroll tile_columns
      for (int column = 0; column < tile_columns; ++column) {
        const Lanes weights = load(columns[column] + term);
        if constexpr (Streams) {
          __builtin_prefetch(columns[column] + term + stream_lead, 0, 2);
        }
#pragma GCC unroll tile_rows
        for (int row = 0; row < Rows; ++row) {
          sums[row][column] += factors[row] * weights;
        }
      }
    }
#pragma GCC unroll tile_rows
    for (int row = 0; row < Rows; ++row) {
      Four totals = add_pairs(add_pairs(fold(sums[row][0]), fold(sums[row][1])),
                              add_pairs(fold(sums[row][2]), fold(sums[row][3])));
      for (std::int64_t term = whole; term < tile.b.rows; ++term) {
        totals += tile.a.at(row, term) *
                  Four{columns[0][term], columns[1][term], columns[2][term], columns[3][term]};
      }
      store(totals, tile.c, row);
    }
  }

  [[HOSTJIT_WITH_AVX2, gnu::always_inline]] static void store(Four totals, const Matrix<T>& c,
                                                              std::int64_t row) {
    if (c.column_stride == 1 && c.columns == tile_columns) {
      std::memcpy(&c.at(row, 0), &totals, sizeof totals);
      return;
    }
    for (std::int64_t column = 0; column < c.columns; ++column) {
      c.at(row, column) = totals[column];
    }
  }

  // One tile's rows wait for memory, which is quicker in several streams than in one. So each
  // column of a tile comes from another quarter of the matrix. Gives the number of columns done.
  static std::int64_t multiply_in_streams(const Product<T>& product) {
    const std::int64_t quarter = product.c.columns / tile_columns;
    const auto multiply = product.c.rows == 3   ? multiply_tile<3, true>
                          : product.c.rows == 2 ? multiply_tile<2, true>
                                                : multiply_tile<1, true>;
    for (std::int64_t column = 0; column < quarter; ++column) {
      Product<T> tile = product.some_columns(column, tile_columns);
      tile.b.column_stride *= quarter;
      tile.c.column_stride *= quarter;
      multiply(tile, nullptr, 0);
    }
    return quarter * tile_columns;
  }

  // While the tiles of some columns run, they share the work of prefetching the next.
  static void multiply(const Product<T>& product) {
    const std::int64_t rows = product.c.rows;
    const bool streams =
        rows <= tile_rows &&
        product.b.columns >= least_streamed_bytes / std::int64_t{sizeof(T)} / product.b.rows;
    const std::int64_t tiles = (rows + tile_rows - 1) / tile_rows;
    const std::int64_t step = (tile_columns * vector_bytes - 1) / tiles + 1;
    for (std::int64_t column = streams ? multiply_in_streams(product) : 0;
         column < product.c.columns; column += tile_columns) {
      const Product<T> panel = product.some_columns(column, tile_columns);
      const auto* ahead = reinterpret_cast<const char*>(&panel.b.at(0, panel.b.columns));
      for (std::int64_t row = 0; row < rows; ahead += step * (product.b.rows / lanes)) {
        // Two tiles of two rows are quicker than one of three and one of one.
        const std::int64_t height = rows - row == 4 ? 2 : std::min<std::int64_t>(rows - row, 3);
        const auto tile = height == 3   ? multiply_tile<3>
                          : height == 2 ? multiply_tile<2>
                                        : multiply_tile<1>;
        tile(panel.some_rows(row, height), ahead, step);
        row += height;
      }
    }
  }
};

}  // namespace

template <typename T>
bool suits_dot_products(const Product<T>& product) {
  return product.a.column_stride == 1 && product.b.row_stride == 1 && product.b.rows >= min_terms &&
         std::min(product.c.rows, product.c.columns) <= max_rows && has_avx2();
}

template <typename T>
void multiply_by_dot_products(const Product<T>& product) {
  Dots<T>::multiply(product.c.rows <= product.c.columns ? product : product.transposed());
}

template bool suits_dot_products(const Product<float>&);
template bool suits_dot_products(const Product<double>&);
template void multiply_by_dot_products(const Product<float>&);
template void multiply_by_dot_products(const Product<double>&);

}  // namespace hostjit::runtime
