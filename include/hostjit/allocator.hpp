// How an embedder supplies the memory for temporaries and results.
#pragma once

#include <cstddef>

#include "hostjit/export.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

// Called from any thread that calls an executable or drops a result.
class HOSTJIT_API Allocator {
 public:
  struct Request {
    std::size_t bytes;  // never zero, and a multiple of `alignment`
    std::size_t alignment;
    Device device = {};
    // On a GPU: the memory is used on this stream from `allocate` on, and work that uses it may
    // still be queued there at `release`.
    Stream stream = nullptr;
  };

  virtual ~Allocator() = default;

  // Returns null if there is no memory, which fails the call with a `RunError`.
  virtual void* allocate(const Request& request) noexcept = 0;
  // `request` is the one that gave `memory`.
  virtual void release(void* memory, const Request& request) noexcept = 0;
};

}  // namespace hostjit
