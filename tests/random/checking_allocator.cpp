#include "random/checking_allocator.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace hostjit::testing {
namespace {

constexpr int fresh_pattern = 0x6D;
constexpr int forbidden_pattern = 0x5E;
constexpr std::size_t largest_request = std::size_t{1} << 30U;

bool is_untouched(const std::byte* memory, std::size_t bytes) {
  return memory[0] == std::byte{forbidden_pattern} &&
         std::memcmp(memory, memory + 1, bytes - 1) == 0;
}

}  // namespace

CheckingAllocator::~CheckingAllocator() {
  for (const auto& [memory, block] : blocks_) {
    check_and_free(memory, block);
  }
}

void CheckingAllocator::note(const char* fault) { fault_ = fault_ != nullptr ? fault_ : fault; }

void* CheckingAllocator::allocate(const Request& request) noexcept {
  const std::scoped_lock lock(mutex_);
  if (request.bytes == 0 || request.bytes % request.alignment != 0) {
    note("a request is empty, or no multiple of its alignment");
    return nullptr;
  }
  if (requests_++ == failing_request_ || request.bytes > largest_request) {
    return nullptr;
  }
  const std::size_t margin = request.alignment;
  auto* start = static_cast<std::byte*>(std::aligned_alloc(margin, request.bytes + 2 * margin));
  if (start == nullptr) {
    return nullptr;
  }
  std::memset(start, forbidden_pattern, request.bytes + 2 * margin);
  std::memset(start + margin, fresh_pattern, request.bytes);
  ASAN_POISON_MEMORY_REGION(start, margin);
  ASAN_POISON_MEMORY_REGION(start + margin + request.bytes, margin);
  blocks_[start + margin] = {request};
  return start + margin;
}

void CheckingAllocator::release(void* memory, const Request& request) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = blocks_.find(static_cast<std::byte*>(memory));
  if (found == blocks_.end()) {
    return note("memory is released that was never allocated");
  }
  Block& block = found->second;
  if (std::exchange(block.released, true)) {
    return note("memory is released twice");
  }
  if (block.request.bytes != request.bytes || block.request.alignment != request.alignment) {
    note("memory is released with another request than the one that gave it");
  }
  std::memset(memory, forbidden_pattern, block.request.bytes);
  ASAN_POISON_MEMORY_REGION(memory, block.request.bytes);
}

void CheckingAllocator::check_and_free(std::byte* memory, const Block& block) {
  const auto bytes = block.request.bytes;
  const auto margin = block.request.alignment;
  ASAN_UNPOISON_MEMORY_REGION(memory - margin, bytes + 2 * margin);
  if (!is_untouched(memory - margin, margin) || !is_untouched(memory + bytes, margin)) {
    note("memory is written outside its block");
  }
  if (!block.released) {
    note("memory is never released");
  } else if (!is_untouched(memory, bytes)) {
    note("memory is written after its release");
  }
  std::free(memory - margin);
}

std::optional<std::string> CheckingAllocator::finish() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [memory, block] : std::exchange(blocks_, {})) {
    check_and_free(memory, block);
  }
  requests_ = 0;
  failing_request_ = -1;
  const char* fault = std::exchange(fault_, nullptr);
  return fault != nullptr ? std::optional<std::string>(fault) : std::nullopt;
}

}  // namespace hostjit::testing
