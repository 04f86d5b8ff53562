// Memory for large buffers. Only a header, so that the runtime can use it too.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

namespace hostjit {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

// `std::aligned_alloc`, but from 4 MiB on it asks for huge pages, as NumPy does. They spare a walk
// through the buffer most of its page faults and TLB misses.
inline void* allocate_aligned(std::size_t alignment, std::size_t bytes) {
  void* memory = std::aligned_alloc(alignment, bytes);
  void* pages = memory;
  if (memory != nullptr && bytes >= 2 * huge_page_bytes) {
    std::align(huge_page_bytes, huge_page_bytes, pages, bytes);
    madvise(pages, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
  }
  return memory;
}

}  // namespace hostjit
