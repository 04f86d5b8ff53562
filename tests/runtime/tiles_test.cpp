// The matmul's tiles at every vector width, whatever this machine has. The operands are small
// integers, so that every order of summation gives the same exact result.
#include "runtime/cpu/matmul/tiles.hpp"

#include <doctest/doctest.h>

#include <random>
#include <vector>

#include "base/element.hpp"
#include "runtime/cpu/vector/routines.hpp"
#include "runtime/wide.hpp"

namespace hostjit::runtime::matmul {
namespace {

using Index = std::int64_t;

template <typename T>
void check_block(void (*multiply)(const Block&), DType dtype, std::mt19937& random) {
  const auto one_of = [&](std::initializer_list<Index> all) {
    return all.begin()[random() % all.size()];
  };
  const auto small = [&] { return static_cast<Index>(random() % 7) - 3; };
  const Index height = one_of({1, 2, 3, 4, 5, 6, 7, 13, 20});
  const Index columns = one_of({1, 3, 16, 17, 40, 64, 100, 131});
  const auto method = static_cast<Method>(one_of({1, 1, 1, 2, 3, 4}));
  const Index run = method == Method::dots ? one_of({32, 45, 300}) : one_of({1, 9, 45, 300});
  const Index terms = run * (method == Method::dots ? 1 : one_of({1, 1, 6}));
  const bool is_packed = method == Method::tiles && random() % 2 == 0;
  const bool is_transposed = !is_packed && (method == Method::dots || random() % 2 == 0);
  const Index panel = panel_columns(dtype);
  const Index pitch = divide_up(columns, 16) * 16;

  std::vector<std::byte> b(pitch * terms * bytes_of(dtype));
  std::vector<T> a(height * terms * 2);
  std::ranges::generate(a, small);
  std::vector<T> expected(height * columns);
  for (Index term = 0; term < terms; ++term) {
    for (Index column = 0; column < columns; ++column) {
      const Index at = is_packed       ? (column / panel * terms + term) * panel + column % panel
                       : is_transposed ? column * terms + term
                                       : term * columns + column;
      const Index factor = small();
      write_element(dtype, &b[at * bytes_of(dtype)], factor);
      for (Index row = 0; row < height; ++row) {
        expected[row * columns + column] +=
            a[row * terms * 2 + term / run * run * 2 + term % run] * factor;
      }
    }
  }
  std::vector<std::byte*> rows;
  for (Index first = 0; first < terms; first += run) {
    for (Index row = 0; row < height; ++row) {
      rows.push_back(reinterpret_cast<std::byte*>(&a[(row * terms + first) * 2]));
    }
  }
  std::vector<T> sums(height * pitch, std::numeric_limits<T>::quiet_NaN());
  multiply({.method = method,
            .rows = rows.data(),
            .height = height,
            .runs = terms / run,
            .term_stride = 1,
            .b = {b.data(), dtype, terms, columns,
                  is_packed       ? panel
                  : is_transposed ? 1
                                  : columns,
                  is_transposed ? terms : 1},
            .is_packed = is_packed,
            .is_far = random() % 2 == 0,
            .sums = reinterpret_cast<std::byte*>(sums.data()),
            .pitch = pitch});
  for (Index row = 0; row < height; ++row) {
    REQUIRE(std::equal(&sums[row * pitch], &sums[row * pitch] + columns, &expected[row * columns]));
  }
}

TEST_CASE("every instruction set multiplies by every dtype, in every layout") {
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    check_block<float>(Tiles<Wide, DType::f32>::multiply, DType::f32, random);
    check_block<float>(Tiles<Wide, DType::bf16>::multiply, DType::bf16, random);
    const auto multiply =
        routines_for(std::min(static_cast<Isa>(seed % 3), processor_isa())).multiply;
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      check_block<float>(multiply, dtype, random);
    }
    check_block<double>(multiply, DType::f64, random);
  }
}

}  // namespace
}  // namespace hostjit::runtime::matmul
