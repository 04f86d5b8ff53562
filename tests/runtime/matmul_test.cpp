// The operands are small integers, so that every order of summation gives the same exact result.
#include <cblas.h>
#include <doctest/doctest.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "runtime/abi.hpp"
#include "runtime/cpu/matmul/method.hpp"
#include "runtime/cpu/vector/strided.hpp"

namespace hostjit::runtime {
namespace {

using Index = std::int64_t;
using Four = std::array<Index, 4>;  // two batch dimensions, rows and columns

Index word(const void* pointer) { return reinterpret_cast<Index>(pointer); }

using matmul::Method;

// Stores the sums in a tensor: `arguments` is its data, its inner batch size and rows, and its
// strides.
template <typename T>
std::int32_t store_sums(const Index* arguments, Index top, Index end, Index first_column,
                        Index width, const void* sums, Index pitch) {
  const Index* strides = arguments + 3;
  for (Index row = top; row < end; ++row) {
    const Index batch = row / arguments[2];
    T* place = std::bit_cast<T*>(arguments[0]) + batch / arguments[1] * strides[0] +
               batch % arguments[1] * strides[1] + row % arguments[2] * strides[2];
    for (Index column = 0; column < width; ++column) {
      place[(first_column + column) * strides[3]] =
          static_cast<const T*>(sums)[(row - top) * pitch + column];
    }
  }
  return 0;
}

template <typename T>
struct View {
  const T* data;
  Four strides;
};

struct Case {
  Index m;
  Index n;
  Index k;
  Index outer = 1;
  Index inner = 1;
  Index threads = 1;
  bool wild = false;
  bool infinite = false;  // puts an infinity in both operands, to meet their zeros
  Method method = Method::by_size;
};

template <typename T>
std::int32_t multiply(const Case& test, View<T> a, View<T> b, View<T> c) {
  const auto dtype = static_cast<Index>(sizeof(T) == 4 ? DType::f32 : DType::f64);
  std::vector<Index> words{word(a.data),
                           word(b.data),
                           0,
                           dtype,
                           0,
                           0,
                           static_cast<Index>(test.method),
                           0,
                           test.n,
                           test.k,
                           a.strides[3],
                           b.strides[2],
                           b.strides[3],
                           1,
                           3};
  words.insert(words.end(),
               {test.outer, a.strides[0], b.strides[0], test.inner, a.strides[1], b.strides[1]});
  words.insert(words.end(), {test.m, a.strides[2], 0, word(c.data), test.inner, test.m});
  words.insert(words.end(), c.strides.begin(), c.strides.end());
  Context context{.threads = test.threads};
  return hostjit_matmul(&context, reinterpret_cast<const Matmul*>(words.data()), store_sums<T>);
}

template <typename T>
struct Operand {
  // `wild` permutes, pads and reverses the dimensions, and broadcasts those of an input.
  Operand(const Four& sizes, bool wild, bool is_input, std::mt19937& random) {
    const auto sometimes = [&] { return wild && random() % 5 == 0; };
    std::array order{3, 2, 1, 0};
    if (sometimes()) {
      std::shuffle(order.begin(), order.end(), random);
    } else if (wild && random() % 2 == 0) {
      std::swap(order[0], order[1]);
    }
    Index extent = 1;
    for (const int dim : order) {
      if (wild && sizes[dim] == 1) {
        strides[dim] = static_cast<Index>(random() % 7) - 3;
      } else if (!is_input || !(sometimes() || (dim < 2 && random() % 3 == 0))) {
        strides[dim] = extent + (sometimes() ? 1 : 0);
        extent = strides[dim] * std::max<Index>(sizes[dim], 1);
        if (sometimes() && sizes[dim] > 0) {
          origin += strides[dim] * (sizes[dim] - 1);
          strides[dim] = -strides[dim];
        }
      }
    }
    memory.assign(extent, std::numeric_limits<T>::quiet_NaN());
    if (is_input) {
      std::ranges::generate(memory, [&] { return static_cast<T>(random() % 7) - 3; });
    }
  }

  T* at(Index outer, Index inner, Index row, Index column) {
    return memory.data() + origin + outer * strides[0] + inner * strides[1] + row * strides[2] +
           column * strides[3];
  }

  View<T> view() { return {at(0, 0, 0, 0), strides}; }

  Four strides{};
  Index origin = 0;
  std::vector<T> memory;
};

// Also checks that nothing between the elements of c is written.
template <typename T>
bool agrees_with_definition(const Case& test, std::mt19937& random) {
  const auto [m, n, k, outer, inner, threads, wild, infinite, method] = test;
  Operand<T> a({outer, inner, m, k}, wild, true, random);
  Operand<T> b({outer, inner, k, n}, wild, true, random);
  Operand<T> c({outer, inner, m, n}, wild, false, random);
  if (infinite) {
    a.memory[random() % a.memory.size()] = std::numeric_limits<T>::infinity();
    b.memory[random() % b.memory.size()] = std::numeric_limits<T>::infinity();
  }
  Operand<T> expected = c;
  for (Index element = 0; element < outer * inner * m * n; ++element) {
    const Four at{element / n / m / inner, element / n / m % inner, element / n % m, element % n};
    const T* left = a.at(at[0], at[1], at[2], 0);
    const T* right = b.at(at[0], at[1], 0, at[3]);
    const Index left_step = a.strides[3];
    const Index right_step = b.strides[2];
    T sum = 0;
    for (Index term = 0; term < k; ++term) {
      sum += left[term * left_step] * right[term * right_step];
    }
    *expected.at(at[0], at[1], at[2], at[3]) = sum;
  }
  return multiply(test, a.view(), b.view(), c.view()) == 0 &&
         std::ranges::equal(c.memory, expected.memory,
                            [](T x, T y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

TEST_CASE("matmul agrees with its definition for any sizes, strides, threads and method") {
  constexpr std::array<Index, 14> sides{0, 1, 1, 1, 2, 3, 5, 8, 16, 17, 40, 131, 300, 530};
  for (unsigned seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    const auto side = [&] { return sides[random() % sides.size()]; };
    const auto up_to = [&](unsigned most) { return static_cast<Index>(random() % most) + 1; };
    const Case test{side(),        side(),        side(),
                    up_to(2),      up_to(4) - 1,  up_to(4),
                    seed % 4 != 0, seed % 5 == 0, static_cast<Method>(random() % 6)};
    if (test.m * test.n * (test.k + 8) * test.outer * test.inner > 2'000'000) {
      continue;
    }
    CAPTURE(seed);
    CHECK(agrees_with_definition<float>(test, random));
    CHECK(agrees_with_definition<double>(test, random));
  }
}

TEST_CASE("matmul is right where it cuts a product for threads, or has a long side") {
  std::mt19937 random(1);
  constexpr Index long_side = (1 << 20) + 3;
  for (const Case& test : {Case{200, 210, 140, 1, 1, 4}, Case{150, 170, 130, 1, 3, 2},
                           Case{16, 16, 32, 8, 12, 3}, Case{1, 1, long_side}, Case{2, 2, long_side},
                           Case{long_side, 1, 1}, Case{1, long_side, 2}}) {
    CAPTURE(test.m);
    CHECK(agrees_with_definition<float>(test, random));
  }
}

TEST_CASE("matmul is right where it takes a large matrix in streams, panels or blocks") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    for (Case test : {Case{1 + seed % 3, 403, 201}, Case{50 + seed, 70, 801}, Case{401, 49, 50}}) {
      test.wild = true;
      test.threads = 1 + seed % 2;
      CAPTURE(seed);
      CHECK(agrees_with_definition<float>(test, random));
      CHECK(agrees_with_definition<double>(test, random));
    }
  }
}

TEST_CASE("a product has the same bits on any number of threads") {
  std::mt19937 random(3);
  const auto numbers = [&](Index count) {
    std::vector<float> all(count);
    std::ranges::generate(all, [&] { return static_cast<float>(random() % 2001) / 999 - 1; });
    return all;
  };
  for (const std::array<Index, 3>& sides : std::vector<std::array<Index, 3>>{{1, 1000, 576},
                                                                             {1, 999, 5000},
                                                                             {999, 1, 700},
                                                                             {5, 1001, 333},
                                                                             {300, 500, 700},
                                                                             {700, 20, 130},
                                                                             {530, 601, 520}}) {
    const Index m = sides[0];
    const Index n = sides[1];
    const Index k = sides[2];
    const std::vector<float> a = numbers(m * k);
    const std::vector<float> b = numbers(k * n);
    for (const int layout : {0, 1, 2, 3}) {
      const auto product = [&](Index threads) {
        std::vector<float> c(m * n);
        const bool turns_a = layout % 2 == 1;
        const bool turns_b = layout >= 2;
        REQUIRE(multiply<float>({m, n, k, 1, 1, threads},
                                {a.data(), {0, 0, turns_a ? 1 : k, turns_a ? m : 1}},
                                {b.data(), {0, 0, turns_b ? 1 : n, turns_b ? k : 1}},
                                {c.data(), {0, 0, n, 1}}) == 0);
        return c;
      };
      CAPTURE(m);
      CAPTURE(layout);
      const std::vector<float> alone = product(1);
      CHECK((product(2) == alone && product(3) == alone && product(7) == alone));
    }
  }
}

TEST_CASE("matmul takes a stride beyond 32 bits") {
  constexpr Index stride = (Index{1} << 32) + 200;
  constexpr std::size_t bytes = (stride + 200) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  auto* a = static_cast<float*>(memory);
  std::fill_n(a, 200, 1.0F);
  std::fill_n(a + stride, 200, 2.0F);
  std::array<float, 4> c{};
  for (const Method method : {Method::by_size, Method::blas}) {
    c = {};
    CHECK(multiply<float>({.m = 2, .n = 2, .k = 200, .method = method}, {a, {0, 0, stride, 1}},
                          {a, {0, 0, 1, stride}}, {c.data(), {0, 0, 2, 1}}) == 0);
    CHECK(c == std::array<float, 4>{200, 400, 400, 800});
  }
  munmap(memory, bytes);
}

TEST_CASE("matmul leaves the settings of OpenMP and OpenBLAS as they were") {
  const int blas_threads = openblas_get_num_threads();
  std::thread([&] {
    omp_set_num_threads(blas_threads + 1);
    std::mt19937 random(2);
    CHECK(agrees_with_definition<float>({.m = 200, .n = 200, .k = 140, .method = Method::blas},
                                        random));
    CHECK(omp_get_max_threads() == blas_threads + 1);
  }).join();
  CHECK(openblas_get_num_threads() == blas_threads);
}

TEST_CASE("more threads than OpenBLAS has buffers may multiply at once") {
  constexpr int callers = 300;
  std::atomic<int> correct = 0;
  std::atomic<bool> started = false;
  std::vector<std::thread> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      std::mt19937 random(caller);
      started.wait(false);
      const Case test{200, 200, 16, 1, 1, caller % 50 == 0 ? 2 : 1, false, false, Method::blas};
      correct += agrees_with_definition<float>(test, random) ? 1 : 0;
    });
  }
  started = true;
  started.notify_all();
  std::ranges::for_each(threads, &std::thread::join);
  CHECK(correct == callers);
}

}  // namespace
}  // namespace hostjit::runtime
