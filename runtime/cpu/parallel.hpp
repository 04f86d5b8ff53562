// `hostjit_parallel_for` for the runtime's own C++ code.
#pragma once

#include <cstdint>
#include <limits>

#include "runtime/abi.hpp"

namespace hostjit::runtime {

// For estimates of work, which may exceed 64 bits. Neither factor is negative.
inline std::int64_t saturating_product(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? std::numeric_limits<std::int64_t>::max()
                                                       : product;
}

// How many threads would share this much work, if it came in enough items.
std::int64_t threads_for(const Context& context, std::int64_t work);

// `body(begin, end)` returns a status, and does not throw.
template <typename Body>
std::int32_t parallel_for(Context& context, std::int64_t items, std::int64_t work_per_item,
                          const Body& body) {
  const Kernel kernel = [](const std::int64_t* closure, std::int64_t begin, std::int64_t end) {
    return (*reinterpret_cast<const Body*>(closure))(begin, end);
  };
  return hostjit_parallel_for(&context, kernel, reinterpret_cast<const std::int64_t*>(&body), items,
                              work_per_item);
}

}  // namespace hostjit::runtime
