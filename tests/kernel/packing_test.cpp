#include "kernel/packing.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace hostjit::kernel {
namespace {

WeightPacker::Weight counting(std::int64_t rows, std::int64_t columns, float first) {
  const Tensor tensor = Tensor::empty(DType::f32, std::array{rows, columns});
  auto* data = static_cast<float*>(tensor.data());
  std::iota(data, data + rows * columns, first);
  return std::make_shared<const ir::Weight>(tensor);
}

std::vector<float> elements(const WeightPacker::Weight& weight) {
  const Tensor dense = weight->dense();
  const auto* data = static_cast<const float*>(dense.data());
  return {data, data + dense.element_count()};
}

TEST_CASE("weights are packed into padded panels, once for each way round") {
  WeightPacker packer(2 * sizeof(float));
  const auto weight = counting(3, 3, 1);
  CHECK(elements(packer.pack(weight, false)) ==
        std::vector<float>{1, 2, 4, 5, 7, 8, 3, 0, 6, 0, 9, 0});
  CHECK(elements(packer.pack(weight, true)) ==
        std::vector<float>{1, 4, 2, 5, 3, 6, 7, 0, 8, 0, 9, 0});
  CHECK(packer.pack(weight, true) == packer.pack(weight, true));
}

TEST_CASE("a packed weight is held once, and unpacked for whoever wants its rows") {
  for (const bool transposed : {false, true}) {
    const auto weight = counting(67, 130, 1);
    const std::vector<float> before = elements(weight);
    const void* panels = WeightPacker(64).pack(weight, transposed)->dense().data();
    CHECK(WeightPacker(64).pack(weight, transposed)->dense().data() == panels);
    CHECK(weight->forms().size() == 1);
    CHECK(elements(weight) == before);
    CHECK(weight->forms().size() == 1);
  }
}

TEST_CASE("large weights keep their values and their alignment after the packer is gone") {
  std::vector<std::pair<WeightPacker::Weight, WeightPacker::Weight>> pairs;
  {
    WeightPacker packer(16 * sizeof(float));
    for (const std::int64_t depth : {1001, 20001, 7, 70001, 3, 20001}) {
      const auto weight = counting(depth, 16, static_cast<float>(pairs.size()));
      pairs.emplace_back(weight, packer.pack(weight, false));
    }
  }
  for (const auto& [weight, packed] : pairs) {
    CHECK(elements(packed) == elements(weight));
    CHECK(reinterpret_cast<std::uintptr_t>(packed->dense().data()) % 64 == 0);
  }
}

}  // namespace
}  // namespace hostjit::kernel
