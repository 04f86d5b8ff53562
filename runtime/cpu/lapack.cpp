// `lu`, `cholesky` and `solve_triangular`, by OpenBLAS. Threads share the matrices of a batch.
#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/cpu/matmul/blas.hpp"
#include "runtime/cpu/parallel.hpp"

// OpenBLAS declares them in a header that cannot stand beside its `cblas.h`.
extern "C" {
int sgetrf_(blasint*, blasint*, float*, blasint*, blasint*, blasint*);
int dgetrf_(blasint*, blasint*, double*, blasint*, blasint*, blasint*);
int spotrf_(char*, blasint*, float*, blasint*, blasint*);
int dpotrf_(char*, blasint*, double*, blasint*, blasint*);
}

namespace hostjit::runtime {
namespace {

template <typename T, typename Narrow, typename Wide>
constexpr auto for_type(Narrow narrow, Wide wide) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return narrow;
  } else {
    return wide;
  }
}

template <typename T>
void transpose(T* matrix, std::int64_t n) {
  constexpr std::int64_t band = 16;
  for (std::int64_t first = 0; first < n; first += band) {
    for (std::int64_t row = first; row < n; ++row) {
      for (std::int64_t column = first; column < std::min(first + band, row); ++column) {
        std::swap(matrix[row * n + column], matrix[column * n + row]);
      }
    }
  }
}

// LAPACK reads by columns.
template <typename T>
void solve(const Lapack& problem, std::int64_t index, blasint* pivots) {
  const std::int64_t n = problem.n;
  const std::int64_t size = n * problem.columns;
  const T* matrix = static_cast<const T*>(problem.matrices) + index * n * n;
  T* result =
      static_cast<T*>(problem.result) + index * (size + (problem.routine == Lapack::lu ? n : 0));
  std::copy_n(static_cast<const T*>(problem.sides) + index * size, size, result);
  auto side = static_cast<blasint>(n);
  blasint info = 0;
  if (problem.routine == Lapack::lu) {
    transpose(result, n);
    for_type<T>(sgetrf_, dgetrf_)(&side, &side, result, &side, pivots, &info);
    transpose(result, n);
    std::copy_n(pivots, n, result + size);
  } else if (problem.routine == Lapack::cholesky) {
    char half = 'U';
    for_type<T>(spotrf_, dpotrf_)(&half, &side, result, &side, &info);
    for (std::int64_t row = 0; row < n; ++row) {
      std::fill(result + row * n + row + 1, result + (row + 1) * n, 0);
      if (info > 0 && row >= info - 1) {
        std::fill_n(result + row * n, row + 1, NAN);
      }
    }
  } else {
    const auto columns = static_cast<blasint>(problem.columns);
    for_type<T>(cblas_strsm, cblas_dtrsm)(
        CblasRowMajor, CblasLeft, problem.is_upper != 0 ? CblasUpper : CblasLower, CblasNoTrans,
        problem.is_unit != 0 ? CblasUnit : CblasNonUnit, side, columns, 1, matrix, side, result,
        columns);
  }
}

}  // namespace

std::int32_t hostjit_lapack(Context* context, const Lapack* problem) {
  const std::int64_t size = saturating_product(problem->n, problem->columns);
  if (size == 0 || problem->columns > std::numeric_limits<blasint>::max()) {
    return size == 0 ? 0 : out_of_memory;
  }
  const auto some = [&](std::int64_t begin, std::int64_t end) -> std::int32_t {
    const std::unique_ptr<blasint[]> pivots(new (std::nothrow) blasint[problem->n]);
    const auto calls = [&] {
      for (std::int64_t index = begin; index < end; ++index) {
        (problem->is_f64 != 0 ? solve<double> : solve<float>)(*problem, index, pivots.get());
      }
    };
    return pivots != nullptr && with_blas(std::cref(calls)) ? 0 : out_of_memory;
  };
  return parallel_for(*context, problem->count, saturating_product(size, problem->n / 8 + 8), some);
}

}  // namespace hostjit::runtime
