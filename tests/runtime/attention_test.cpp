// Attention at every vector width, whatever this machine has, against its definition.
#include <doctest/doctest.h>

#include <cmath>
#include <random>
#include <vector>

#include "runtime/cpu/attention/attend.hpp"
#include "runtime/cpu/vector/routines.hpp"
#include "runtime/wide.hpp"

namespace hostjit::runtime::attention {
namespace {

std::vector<void (*)(const Head&)> kernels() {
  std::vector<void (*)(const Head&)> all{attend<Wide>};
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    all.push_back(routines_for(std::min(isa, processor_isa())).attend);
  }
  return all;
}

template <typename T>
struct Owned {
  Owned(std::int64_t rows, std::int64_t columns, std::mt19937& random)
      : elements(static_cast<std::size_t>(rows * columns)),
        matrix{reinterpret_cast<std::byte*>(elements.data()),
               sizeof(T) == 4 ? DType::f32 : DType::f64,
               rows,
               columns,
               columns,
               1} {
    std::ranges::generate(elements, [&] { return std::normal_distribution<T>()(random); });
  }

  T& at(std::int64_t row, std::int64_t column) {
    return elements.data()[row * matrix.columns + column];
  }

  std::vector<T> elements;
  Strided matrix;
};

TEST_CASE_TEMPLATE("every instruction set computes the same attention", T, float, double) {
  std::mt19937 random(1);
  for (const auto [count, key_count, depth, width] :
       std::vector<std::array<std::int64_t, 4>>{{1, 131, 64, 120},
                                                {5, 70, 9, 33},
                                                {64, 100, 32, 32},
                                                {45, 67, 70, 7},
                                                {33, 3, 1100, 1030}}) {
    Owned<T> queries(count, depth, random);
    Owned<T> keys(key_count, depth, random);
    Owned<T> values(key_count, width, random);
    Owned<T> mask(count, key_count, random);
    const std::int64_t first_query = key_count / 2;
    const double scale = 1 / std::sqrt(depth);
    std::vector<double> expected(static_cast<std::size_t>(count * width));
    for (std::int64_t row = 0; row < count; ++row) {
      double* sums = expected.data() + row * width;
      double total = 0;
      for (std::int64_t key = 0; key < key_count && key <= first_query + row; ++key) {
        double score = mask.at(row, key);
        for (std::int64_t term = 0; term < depth; ++term) {
          score += scale * queries.at(row, term) * keys.at(key, term);
        }
        total += std::exp(score);
        for (std::int64_t column = 0; column < width; ++column) {
          sums[column] += std::exp(score) * values.at(key, column);
        }
      }
      std::for_each(sums, sums + width, [&](double& sum) { sum /= total; });
    }
    for (const auto kernel : kernels()) {
      const Owned<T> result(count, width, random);
      kernel({queries.matrix, keys.matrix, values.matrix, mask.matrix, result.matrix, scale, true,
              first_query});
      CAPTURE(count);
      CHECK(std::ranges::equal(result.elements, expected, [](double actual, double exact) {
        return std::abs(actual - exact) < 50 * std::numeric_limits<T>::epsilon();
      }));
    }
  }
}

}  // namespace
}  // namespace hostjit::runtime::attention
