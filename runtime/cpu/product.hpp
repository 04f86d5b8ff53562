// One matrix product on one thread, and the ways to compute it.
#pragma once

#include <cstdint>

#include "runtime/exit.hpp"

namespace hostjit::runtime {

inline bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

// Both are positive.
inline std::int64_t divide_up(std::int64_t dividend, std::int64_t divisor) {
  return (dividend - 1) / divisor + 1;
}

// Strides count elements, and may be zero or negative.
template <typename T>
struct Matrix {
  T* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  T& at(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  // At most `count` rows, from `first` on.
  Matrix some_rows(std::int64_t first, std::int64_t count) const {
    return {&at(first, 0), count < rows - first ? count : rows - first, columns, row_stride,
            column_stride};
  }

  Matrix some_columns(std::int64_t first, std::int64_t count) const {
    return transposed().some_rows(first, count).transposed();
  }
};

// c = a b
template <typename T>
struct Product {
  Matrix<T> a;
  Matrix<T> b;
  Matrix<T> c;

  Product transposed() const { return {b.transposed(), a.transposed(), c.transposed()}; }

  Product some_rows(std::int64_t first, std::int64_t count) const {
    return {a.some_rows(first, count), b, c.some_rows(first, count)};
  }

  Product some_columns(std::int64_t first, std::int64_t count) const {
    return {a, b.some_columns(first, count), c.some_columns(first, count)};
  }

  // The part of the sum that these values of the inner index give.
  Product some_terms(std::int64_t first, std::int64_t count) const {
    return {a.some_columns(first, count), b.some_rows(first, count), c};
  }
};

// Whether `multiply_small` takes the product, and beats a call to BLAS.
template <typename T>
bool is_small(const Product<T>& product);

template <typename T>
void multiply_small(const Product<T>& product);

// Whether `multiply_by_bands` takes the product, and beats BLAS.
template <typename T>
bool suits_bands(const Product<T>& product);

// Walks b once from top to bottom, a few rows at a time, and adds their terms to c.
template <typename T>
void multiply_by_bands(const Product<T>& product);

// Whether `multiply_by_panels` takes the product, and beats BLAS.
template <typename T>
bool suits_panels(const Product<T>& product);

// Packs b a panel at a time, just before its tiles use it. It takes any product.
template <typename T>
void multiply_by_panels(const Product<T>& product);

// Whether `multiply_by_dot_products` takes the product, and beats BLAS.
template <typename T>
bool suits_dot_products(const Product<T>& product);

template <typename T>
void multiply_by_dot_products(const Product<T>& product);

// The calling thread's right to use BLAS, which then stays on that thread. Waits while too many
// others have it. It is false if BLAS can get no work buffer, or the process is exiting.
class BlasPermit {
 public:
  BlasPermit();
  ~BlasPermit();
  BlasPermit(const BlasPermit&) = delete;
  BlasPermit& operator=(const BlasPermit&) = delete;

  explicit operator bool() const { return is_held_; }

 private:
  ExitDelay delay_;
  bool is_held_;
  int offered_threads_;
};

// No size may be zero. Returns false if there is no memory to repack an operand.
template <typename T>
bool multiply_with_blas(const BlasPermit& permit, const Product<T>& product);

}  // namespace hostjit::runtime
