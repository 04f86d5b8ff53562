// An allocator that counts, for tests that nothing is leaked or copied.
#pragma once

#include <atomic>
#include <cstdlib>

#include "api/data.hpp"

namespace hostjit::test {

class Ledger final : public Allocator {
 public:
  void* allocate(const Request& request) noexcept override {
    ++requests;
    ++live;
    return std::aligned_alloc(request.alignment, request.bytes);
  }
  void release(void* memory, const Request& /*request*/) noexcept override {
    --live;
    std::free(memory);
  }

  std::atomic<int> requests = 0;
  std::atomic<int> live = 0;
};

inline float* data_of(const Datum& tensor) {
  return static_cast<float*>(std::get<Tensor>(tensor).data());
}

// Both engines, and compiled code in which every buffer is a request to the allocator.
inline std::vector<Options> all_ways(const Options& options = {}) {
  std::vector<Options> ways(3, options);
  ways[0].engine = Engine::interp;
  ways[2].skip_passes = {"reuse-buffers", "promote-allocas", "plan-memory"};
  return ways;
}

}  // namespace hostjit::test
