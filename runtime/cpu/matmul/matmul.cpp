// Batched matrix products: cut into pieces for the threads, each of which is one `Product`.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "hostjit/tensor.hpp"
#include "runtime/abi.hpp"
#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/product.hpp"

namespace hostjit::runtime {
namespace {

constexpr std::int32_t out_of_memory = 1;
// In a register tile, this many multiply-adds cost one unit of work.
constexpr std::int64_t multiply_adds_per_unit = 4;
// A piece's sides are multiples of this, which keeps vectors whole and cache lines unshared.
constexpr std::int64_t piece_granule = 16;
// With this many products for each thread, an uneven share loses less than cutting them would.
constexpr std::int64_t ample_products_per_thread = 8;
// Pieces of this side cost BLAS under a tenth more than the whole.
constexpr std::int64_t blas_piece_side = 512;
constexpr std::int64_t max_blas_pieces_a_side = 16;

struct BatchDimension {
  std::int64_t size;
  std::int64_t a_stride;
  std::int64_t b_stride;
  std::int64_t c_stride;
};

template <typename T>
class Batch {
 public:
  explicit Batch(const std::int64_t* words) {
    const std::int64_t m = words[3];
    const std::int64_t n = words[4];
    const std::int64_t k = words[5];
    first_ = {{std::bit_cast<T*>(words[0]), m, k, words[6], words[7]},
              {std::bit_cast<T*>(words[1]), k, n, words[8], words[9]},
              {std::bit_cast<T*>(words[2]), m, n, words[10], words[11]}};
    for (std::int64_t dim = words[12]; dim-- > 0;) {
      const std::int64_t* fields = words + 13 + 4 * dim;
      add_outer_dimension({fields[0], fields[1], fields[2], fields[3]});
    }
  }

  const Product<T>& first() const { return first_; }
  std::int64_t count() const { return count_; }

  Product<T> operator[](std::int64_t index) const {
    Product<T> product = first_;
    for (std::size_t dim = 0; index != 0; ++dim) {
      const BatchDimension& dimension = dimensions_[dim];
      const std::int64_t position = index % dimension.size;
      index /= dimension.size;
      product.a.data += position * dimension.a_stride;
      product.b.data += position * dimension.b_stride;
      product.c.data += position * dimension.c_stride;
    }
    return product;
  }

 private:
  void add_outer_dimension(const BatchDimension& dimension) {
    if (dimension.size != 1 && !fold_into_rows(dimension)) {
      dimensions_[rank_++] = dimension;
      count_ = saturating_product(count_, dimension.size);
    }
  }

  // Products that share b, and whose rows continue each other, are one taller product.
  bool fold_into_rows(const BatchDimension& dimension) {
    auto& [a, b, c] = first_;
    if (dimension.b_stride != 0) {
      return false;
    }
    if (c.rows == 1) {
      a.row_stride = dimension.a_stride;
      c.row_stride = dimension.c_stride;
    } else if (dimension.a_stride != a.rows * a.row_stride ||
               dimension.c_stride != c.rows * c.row_stride) {
      return false;
    }
    a.rows = c.rows = saturating_product(c.rows, dimension.size);
    return true;
  }

  Product<T> first_;
  std::array<BatchDimension, max_rank> dimensions_;  // the innermost first
  std::size_t rank_ = 0;
  std::int64_t count_ = 1;
};

// With few rows or columns the time goes on reading the other operand, not on the arithmetic.
std::int64_t work_of(std::int64_t rows, std::int64_t columns, std::int64_t terms) {
  const std::int64_t fewer = std::min(rows, columns);
  return saturating_product(saturating_product(std::max(rows, columns), terms),
                            fewer / multiply_adds_per_unit + 1);
}

// How each product is cut into a grid of pieces.
struct Grid {
  Grid(std::int64_t rows, std::int64_t columns, std::int64_t most_down, std::int64_t most_across)
      : piece_rows(side(rows, most_down)),
        piece_columns(side(columns, most_across)),
        down(most_down == 1 ? 1 : divide_up(rows, piece_rows)),
        across(most_across == 1 ? 1 : divide_up(columns, piece_columns)) {}

  static std::int64_t side(std::int64_t whole, std::int64_t parts) {
    return parts == 1
               ? whole
               : std::min(whole, divide_up(divide_up(whole, parts), piece_granule) * piece_granule);
  }

  std::int64_t piece_rows;
  std::int64_t piece_columns;
  std::int64_t down;
  std::int64_t across;
};

// Every piece packs its own rows of a and columns of b, so the squarest pieces waste the least.
Grid cut_evenly(std::int64_t rows, std::int64_t columns, std::int64_t pieces) {
  const auto cost = [](const Grid& grid) {
    return saturating_product(grid.piece_rows + piece_granule, grid.piece_columns + piece_granule);
  };
  Grid best(rows, columns, 1, 1);
  for (std::int64_t down = 1; pieces > 1 && down <= pieces; ++down) {
    if (const Grid grid(rows, columns, down, pieces / down); cost(grid) < cost(best)) {
      best = grid;
    }
  }
  return best;
}

// How BLAS rounds an element depends on the piece around it, so the threads have no say here.
Grid cut_for_blas(std::int64_t rows, std::int64_t columns) {
  const auto parts = [](std::int64_t whole) {
    const std::int64_t needed = std::min(divide_up(whole, blas_piece_side), max_blas_pieces_a_side);
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed)));
  };
  return std::max(rows, columns) <= blas_piece_side
             ? cut_evenly(rows, columns, 2)
             : Grid(rows, columns, parts(rows), parts(columns));
}

template <typename T>
using Way = void (*)(const Product<T>&);

// Null stands for BLAS.
template <typename T>
Way<T> way_for(const Product<T>& product) {
  return is_small(product)             ? multiply_small<T>
         : suits_dot_products(product) ? multiply_by_dot_products<T>
         : suits_bands(product)        ? multiply_by_bands<T>
         : suits_panels(product)       ? multiply_by_panels<T>
                                       : nullptr;
}

template <typename T>
std::int32_t multiply_pieces(const Batch<T>& batch, Way<T> way, const Grid& grid,
                             std::int64_t begin, std::int64_t end) {
  const std::int64_t pieces = grid.down * grid.across;
  for (std::int64_t item = begin; item < end; ++item) {
    const Product<T> piece =
        pieces == 1
            ? batch[item]
            : batch[item / pieces]
                  .some_rows(item % pieces / grid.across * grid.piece_rows, grid.piece_rows)
                  .some_columns(item % grid.across * grid.piece_columns, grid.piece_columns);
    if (way != nullptr) {
      way(piece);
    } else if (is_small(piece)) {
      multiply_small(piece);
    } else if (const BlasPermit permit; !permit) {
      multiply_by_panels(piece);
    } else if (!multiply_with_blas(permit, piece)) {
      return out_of_memory;
    }
  }
  return 0;
}

template <typename T>
void write_zeros(const Batch<T>& batch) {
  for (std::int64_t index = 0; index < batch.count(); ++index) {
    const Matrix<T> c = batch[index].c;
    for (std::int64_t row = 0; row < c.rows; ++row) {
      for (std::int64_t column = 0; column < c.columns; ++column) {
        c.at(row, column) = 0;
      }
    }
  }
}

template <typename T>
std::int32_t multiply_batch(Context& context, const Batch<T>& batch) {
  const std::int64_t rows = batch.first().c.rows;
  const std::int64_t columns = batch.first().c.columns;
  const std::int64_t terms = batch.first().b.rows;
  const std::int64_t count = batch.count();
  if (rows == 0 || columns == 0 || count == 0) {
    return 0;
  }
  if (terms == 0) {
    write_zeros(batch);
    return 0;
  }
  const std::int64_t work = work_of(rows, columns, terms);
  const Way<T> way = way_for(batch.first());
  Grid grid(rows, columns, 1, 1);
  if (way != nullptr) {
    const std::int64_t threads = threads_for(context, saturating_product(count, work));
    if (threads > 1 && count < ample_products_per_thread * threads) {
      grid = cut_evenly(rows, columns, threads / std::gcd(threads, count));
    }
  } else if (work >= min_parallel_work && count < max_blas_pieces_a_side) {
    grid = cut_for_blas(rows, columns);
  }
  const std::int64_t pieces = grid.down * grid.across;
  return parallel_for(context, count * pieces, pieces == 1 ? work : divide_up(work, pieces),
                      [&](std::int64_t begin, std::int64_t end) {
                        return multiply_pieces(batch, way, grid, begin, end);
                      });
}

}  // namespace

std::int32_t hostjit_matmul_f32(Context* context, const std::int64_t* arguments) {
  return multiply_batch(*context, Batch<float>(arguments));
}

std::int32_t hostjit_matmul_f64(Context* context, const std::int64_t* arguments) {
  return multiply_batch(*context, Batch<double>(arguments));
}

}  // namespace hostjit::runtime
