// The order in which things run where CUDA promises none: threads, blocks and independent streams.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace stand_in {

enum class Order : std::uint8_t { forward, backward, shuffled };

template <typename T>
void arrange(std::vector<T>& items, Order order, std::minstd_rand& random) {
  if (order == Order::backward) {
    std::reverse(items.begin(), items.end());
  } else if (order == Order::shuffled) {
    std::shuffle(items.begin(), items.end(), random);
  }
}

}  // namespace stand_in
