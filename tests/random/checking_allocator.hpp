// An allocator that shows faults in the use of memory, and can be made to fail.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "hostjit/allocator.hpp"

namespace hostjit::testing {

// Fresh and released memory hold patterns that no program computes. Released memory is kept until
// `finish`, which checks that nothing wrote to it, nor just outside any block.
class CheckingAllocator final : public Allocator {
 public:
  ~CheckingAllocator() override;

  void* allocate(const Request& request) noexcept override;
  void release(void* memory, const Request& request) noexcept override;

  // Counting from 0 at the last `finish`.
  void fail_request(std::int64_t number) { failing_request_ = number; }
  std::int64_t requests() const { return requests_; }
  // The first fault or leak since the last call, or nothing. Starts afresh.
  std::optional<std::string> finish();

 private:
  struct Block {
    Request request;
    bool released = false;
  };

  void note(const char* fault);
  void check_and_free(std::byte* memory, const Block& block);

  std::mutex mutex_;
  std::map<std::byte*, Block> blocks_;
  std::int64_t requests_ = 0;
  std::int64_t failing_request_ = -1;
  const char* fault_ = nullptr;
};

}  // namespace hostjit::testing
