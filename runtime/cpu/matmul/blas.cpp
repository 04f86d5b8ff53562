// Matmuls by CBLAS, on the calling thread.
#include "runtime/cpu/matmul/blas.hpp"

#include <cblas.h>
#include <omp.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <optional>

#include "runtime/cpu/threads.hpp"
#include "runtime/exit.hpp"

// OpenBLAS exports its table of work buffers, but no header declares it.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace hostjit::runtime {
namespace {

constexpr std::int64_t max_index = std::numeric_limits<blasint>::max();
// OpenBLAS's BUFFER_SIZE is at most 128 MiB on x86-64 and AArch64, to which it adds a few pages.
constexpr std::size_t work_buffer_bytes = std::size_t{129} << 20U;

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

std::optional<Layout> layout_of(const Strided& matrix) {
  const bool is_transposed = matrix.column_stride != 1;
  const Strided stored = is_transposed ? matrix.transposed() : matrix;
  if (stored.column_stride != 1 || stored.row_stride < stored.columns ||
      std::max(stored.rows, stored.row_stride) > max_index) {
    return std::nullopt;
  }
  return Layout{is_transposed ? CblasTrans : CblasNoTrans, static_cast<blasint>(stored.row_stride)};
}

}  // namespace

bool multiply_with_blas(const matmul::Block& block, std::int64_t row_stride) {
  const Strided& b = block.b;
  const auto left =
      layout_of({block.rows[0], b.dtype, block.height, b.rows, row_stride, block.term_stride});
  const auto right = layout_of(b);
  if (!left || !right || block.pitch > max_index) {
    return false;
  }
  const auto call = [&]<typename T>(auto gemm, T one) {
    gemm(CblasRowMajor, left->transpose, right->transpose, static_cast<blasint>(block.height),
         static_cast<blasint>(b.columns), static_cast<blasint>(b.rows), one,
         reinterpret_cast<const T*>(block.rows[0]), left->leading,
         reinterpret_cast<const T*>(b.data), right->leading, 0, reinterpret_cast<T*>(block.sums),
         static_cast<blasint>(block.pitch));
  };
  return with_blas(
      [&] { b.dtype == DType::f32 ? call(cblas_sgemm, 1.0F) : call(cblas_dgemm, 1.0); });
}

bool with_blas(const std::function<void()>& calls) {
  const ExitDelay delay;
  if (!delay || !permits().take()) {
    return false;
  }
  // OpenBLAS starts no threads when OpenMP offers the caller only one. That offer belongs to the
  // calling thread; `openblas_set_num_threads` would change the whole process.
  const int offered = omp_get_max_threads();
  omp_set_num_threads(1);
  calls();
  omp_set_num_threads(offered);
  permits().give_back();
  return true;
}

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
