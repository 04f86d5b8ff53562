// Matrix products by CBLAS, on the calling thread.
#include "runtime/cpu/matmul/blas.hpp"

#include <cblas.h>
#include <omp.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/cpu/product.hpp"
#include "runtime/cpu/threads.hpp"

// OpenBLAS exports its table of work buffers, but no header declares it.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace hostjit::runtime {
namespace {

constexpr std::int64_t max_index = std::numeric_limits<blasint>::max();
// One call's longest side: it fits CBLAS's `int`, and a vector of it fits OpenBLAS's work buffer.
constexpr std::int64_t max_side = std::int64_t{1} << 20;
// Operands are repacked in blocks, so that a broadcast one is never written out whole.
constexpr std::int64_t max_repacked_side = 512;
// OpenBLAS's BUFFER_SIZE is at most 128 MiB on x86-64 and AArch64, to which it adds a few pages.
constexpr std::size_t work_buffer_bytes = std::size_t{129} << 20U;

template <typename T>
struct Routines;

template <>
struct Routines<float> {
  static constexpr auto dot = cblas_sdot;
  static constexpr auto gemv = cblas_sgemv;
  static constexpr auto gemm = cblas_sgemm;
};

template <>
struct Routines<double> {
  static constexpr auto dot = cblas_ddot;
  static constexpr auto gemv = cblas_dgemv;
  static constexpr auto gemm = cblas_dgemm;
};

// OpenBLAS has a table of at least 2 * MAX_THREADS work buffers, and ends the process when they run
// out. Its own threads may hold half.
unsigned max_concurrent_calls() {
  constexpr unsigned when_unstated = 16;  // the table never has fewer than 50
  constexpr std::string_view key = "MAX_THREADS=";
  const std::string config = openblas_get_config();
  const std::size_t place = config.find(key);
  if (place == std::string::npos) {
    return when_unstated;
  }
  return std::max<unsigned>(when_unstated, std::strtoul(&config[place + key.size()], nullptr, 10));
}

// One for each work buffer that OpenBLAS is known to have. If it had to map another and could not,
// as under `ulimit -v`, it would try again for ever.
class Permits {
 public:
  Permits() { sem_init(&free_, 0, 0); }

  // False if there is none, and none can be added.
  bool take() {
    if (sem_trywait(&free_) == 0) {
      return true;
    }
    if (count_ < most_ && can_map(work_buffer_bytes)) {
      add();
    }
    if (count_ == 0) {
      return false;
    }
    wait();
    return true;
  }

  void give_back() { sem_post(&free_); }

  void take_all() {
    all_.lock();
    for (unsigned left = count_; left > 0; --left) {
      wait();
    }
  }

  void give_all_back() {
    for (unsigned left = count_; left > 0; --left) {
      give_back();
    }
    all_.unlock();
  }

 private:
  void wait() {
    while (sem_wait(&free_) != 0) {
      // Interrupted by a signal.
    }
  }

  // OpenBLAS maps a buffer when all that it has are taken, and keeps it.
  void add() {
    take_all();
    if (count_ < most_ && can_map(work_buffer_bytes)) {
      hold_buffers(count_ + 1);
      ++count_;
    }
    give_all_back();
  }

  static void hold_buffers(unsigned count) {
    if (count > 0) {
      void* buffer = blas_memory_alloc(0);
      hold_buffers(count - 1);
      blas_memory_free(buffer);
    }
  }

  // POSIX's, because `std::counting_semaphore` can miss a wake-up in GCC 12.
  sem_t free_;
  std::mutex all_;
  std::atomic<unsigned> count_ = 0;
  unsigned most_ = max_concurrent_calls();
};

Permits& permits() {
  static Permits instance;
  return instance;
}

struct Layout {
  CBLAS_TRANSPOSE transpose;
  blasint leading;
};

template <typename T>
std::optional<Layout> row_major_layout(const Matrix<T>& matrix, CBLAS_TRANSPOSE transpose) {
  const std::int64_t leading = matrix.rows == 1 ? matrix.columns : matrix.row_stride;
  if ((matrix.columns != 1 && matrix.column_stride != 1) || leading < matrix.columns ||
      leading > max_index) {
    return std::nullopt;
  }
  return Layout{transpose, static_cast<blasint>(leading)};
}

template <typename T>
std::optional<Layout> layout_of(const Matrix<T>& matrix) {
  const std::optional<Layout> plain = row_major_layout(matrix, CblasNoTrans);
  return plain ? plain : row_major_layout(matrix.transposed(), CblasTrans);
}

template <typename T>
struct Vector {
  T* lowest;
  blasint increment;
};

template <typename T>
std::optional<Vector<T>> vector_of(const Matrix<T>& column) {
  const std::int64_t stride = column.rows == 1 ? 1 : column.row_stride;
  // OpenBLAS finds the first element of a reversed vector in `int` arithmetic.
  if (stride == 0 || stride > max_index || stride < -max_index / column.rows) {
    return std::nullopt;
  }
  return Vector<T>{&column.at(stride < 0 ? column.rows - 1 : 0, 0), static_cast<blasint>(stride)};
}

// Each of the next three adds the product to `kept` times c, or does nothing and returns false if
// CBLAS cannot express the strides.
template <typename T>
bool try_dot(const Product<T>& product, T kept) {
  const auto x = vector_of(product.a.transposed());
  const auto y = vector_of(product.b);
  if (!x || !y) {
    return false;
  }
  const T sum = Routines<T>::dot(static_cast<blasint>(product.b.rows), x->lowest, x->increment,
                                 y->lowest, y->increment);
  *product.c.data = kept == 0 ? sum : *product.c.data + sum;
  return true;
}

template <typename T>
bool try_gemv(const Product<T>& product, T kept) {
  const auto a = layout_of(product.a);
  const auto x = vector_of(product.b);
  const auto y = vector_of(product.c);
  if (!a || !x || !y) {
    return false;
  }
  const Matrix<T> stored = a->transpose == CblasTrans ? product.a.transposed() : product.a;
  Routines<T>::gemv(CblasRowMajor, a->transpose, static_cast<blasint>(stored.rows),
                    static_cast<blasint>(stored.columns), 1, stored.data, a->leading, x->lowest,
                    x->increment, kept, y->lowest, y->increment);
  return true;
}

template <typename T>
bool try_gemm(const Product<T>& product, T kept) {
  const auto a = layout_of(product.a);
  const auto b = layout_of(product.b);
  const auto c = row_major_layout(product.c, CblasNoTrans);
  if (!a || !b || !c) {
    return false;
  }
  Routines<T>::gemm(CblasRowMajor, a->transpose, b->transpose, static_cast<blasint>(product.c.rows),
                    static_cast<blasint>(product.c.columns), static_cast<blasint>(product.b.rows),
                    1, product.a.data, a->leading, product.b.data, b->leading, kept, product.c.data,
                    c->leading);
  return true;
}

template <typename T>
bool try_in_place(const Product<T>& product, T kept) {
  if (product.c.columns == 1) {
    return product.c.rows == 1 ? try_dot(product, kept) : try_gemv(product, kept);
  }
  if (product.c.rows == 1) {
    return try_gemv(product.transposed(), kept);
  }
  return try_gemm(product, kept) || try_gemm(product.transposed(), kept);
}

// Calls `multiply(block, kept)` on blocks of at most `side` each way, until one returns false.
template <typename T, typename Multiply>
bool for_each_block(const Product<T>& product, T kept, std::int64_t side, Multiply multiply) {
  for (std::int64_t row = 0; row < product.c.rows; row += side) {
    for (std::int64_t column = 0; column < product.c.columns; column += side) {
      const Product<T> tile = product.some_rows(row, side).some_columns(column, side);
      for (std::int64_t term = 0; term < product.b.rows; term += side) {
        if (!multiply(tile.some_terms(term, side), term == 0 ? kept : T{1})) {
          return false;
        }
      }
    }
  }
  return true;
}

template <typename T>
void copy_matrix(const Matrix<T>& from, const Matrix<T>& to) {
  for (std::int64_t row = 0; row < from.rows; ++row) {
    for (std::int64_t column = 0; column < from.columns; ++column) {
      to.at(row, column) = from.at(row, column);
    }
  }
}

// The matrix itself if CBLAS can express it, or else a dense one in `room`, not yet filled.
template <typename T>
Matrix<T> usable_form(const Matrix<T>& matrix, T* room) {
  if (layout_of(matrix)) {
    return matrix;
  }
  return {room, matrix.rows, matrix.columns, matrix.columns, 1};
}

template <typename T>
bool multiply_repacked(const Product<T>& product, T kept) {
  const std::int64_t m = std::min(product.c.rows, max_repacked_side);
  const std::int64_t n = std::min(product.c.columns, max_repacked_side);
  const std::int64_t k = std::min(product.b.rows, max_repacked_side);
  const std::unique_ptr<T[]> room(new (std::nothrow) T[m * k + k * n + m * n]);
  if (!room) {
    return false;
  }
  return for_each_block(product, kept, max_repacked_side, [&](const Product<T>& block, T keep) {
    const Product<T> usable{usable_form(block.a, &room[0]), usable_form(block.b, &room[m * k]),
                            usable_form(block.c, &room[m * k + k * n])};
    const auto transfer = [](const Matrix<T>& from, const Matrix<T>& to) {
      if (from.data != to.data) {
        copy_matrix(from, to);
      }
    };
    transfer(block.a, usable.a);
    transfer(block.b, usable.b);
    if (keep != 0) {
      transfer(block.c, usable.c);
    }
    const bool done = try_in_place(usable, keep);
    transfer(usable.c, block.c);
    return done;
  });
}

}  // namespace

// OpenBLAS starts no threads when OpenMP offers the caller only one. That offer belongs to the
// calling thread; `openblas_set_num_threads` would change the whole process.
BlasPermit::BlasPermit()
    : is_held_(delay_ && permits().take()), offered_threads_(omp_get_max_threads()) {
  omp_set_num_threads(1);
}

BlasPermit::~BlasPermit() {
  omp_set_num_threads(offered_threads_);
  if (is_held_) {
    permits().give_back();
  }
}

template <typename T>
bool multiply_with_blas(const BlasPermit& /*permit*/, const Product<T>& product) {
  return for_each_block(product, T{0}, max_side, [](const Product<T>& block, T kept) {
    return try_in_place(block, kept) || multiply_repacked(block, kept);
  });
}

template bool multiply_with_blas(const BlasPermit&, const Product<float>&);
template bool multiply_with_blas(const BlasPermit&, const Product<double>&);

void pause_blas() { permits().take_all(); }

void resume_blas() { permits().give_all_back(); }

std::string blas_description() {
  std::string description = openblas_get_config();
  if (openblas_get_parallel() == OPENBLAS_THREAD) {
    description += " (not an OpenMP build: its own threads compete with hostjit's)";
  }
  return description;
}

}  // namespace hostjit::runtime
