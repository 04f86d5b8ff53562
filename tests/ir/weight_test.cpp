#include "ir/weight.hpp"

#include <doctest/doctest.h>

#include <array>
#include <numeric>
#include <vector>

#include "base/panels.hpp"

namespace hostjit::ir {
namespace {

template <typename T>
constexpr DType dtype_for = sizeof(T) == 2   ? DType::bf16
                            : sizeof(T) == 4 ? DType::f32
                                             : DType::f64;

template <typename T>
std::shared_ptr<Weight> counting(std::int64_t rows, std::int64_t columns) {
  const Tensor tensor = Tensor::empty(dtype_for<T>, std::array{rows, columns});
  std::iota(static_cast<T*>(tensor.data()), static_cast<T*>(tensor.data()) + rows * columns, T{1});
  return std::make_shared<Weight>(tensor);
}

template <typename T>
std::vector<T> elements(const Tensor& dense) {
  const auto* data = static_cast<const T*>(dense.data());
  return {data, data + dense.element_count()};
}

TEST_CASE_TEMPLATE("a weight is packed into padded panels, held once, and unpacked on demand", T,
                   std::uint16_t, float, double) {
  const std::int64_t width = sizeof(T) == 8 ? 8 : 16;
  for (const int dim : {0, 1}) {
    const auto weight = counting<T>(35, 43);
    const std::vector<T> before = elements<T>(weight->dense());
    const std::int64_t columns = dim == 0 ? 35 : 43;
    const std::int64_t depth = dim == 0 ? 43 : 35;
    std::vector<T> expected((columns + width - 1) / width * width * depth);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t term = 0; term < depth; ++term) {
        expected[(column / width * depth + term) * width + column % width] =
            before[dim == 0 ? column * 43 + term : term * 43 + column];
      }
    }
    PanelMemory memory;
    const Tensor panels = weight->packed(dim, memory);
    CHECK(elements<T>(panels) == expected);
    CHECK(weight->packed(dim, memory).data() == panels.data());
    CHECK(weight->forms().size() == 1);
    CHECK(elements<T>(weight->dense()) == before);
    CHECK(weight->forms().size() == 1);
  }
}

TEST_CASE("large panels keep their values and their alignment after their allocator is gone") {
  std::vector<std::pair<std::vector<float>, Tensor>> pairs;
  {
    PanelMemory memory;
    for (const std::int64_t depth : {1001, 20001, 7, 70001, 3, 20001}) {
      const auto weight = counting<float>(depth, 16);
      std::vector<float> before = elements<float>(weight->dense());
      pairs.emplace_back(std::move(before), weight->packed(1, memory));
    }
  }
  for (const auto& [before, panels] : pairs) {
    CHECK(elements<float>(panels) == before);
    CHECK(reinterpret_cast<std::uintptr_t>(panels.data()) % 64 == 0);
  }
}

}  // namespace
}  // namespace hostjit::ir
