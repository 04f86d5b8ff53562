// The buffers of one interpreted call. Every tensor in the run has a buffer as its `owner()`, which
// knows whether it may still be used. A misuse means a fault in the compiler or the verifier, and
// is a `std::logic_error`.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "interp/interpreter.hpp"
#include "interp/layout.hpp"

namespace hostjit::interp {

// Must outlive the tensors that it gives, but for those from `hand_over`.
class Memory {
 public:
  // The bytes that have been allocated and not yet freed.
  using Balance = std::shared_ptr<std::atomic<std::int64_t>>;

  Memory(const Settings& settings, Balance balance)
      : settings_(settings), balance_(std::move(balance)) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  Tensor argument(const Tensor& tensor, bool writable);
  Tensor constant(const ir::Weight& weight);
  // A tensor of another `Memory`, which stays as it is for as long as this is used.
  Tensor borrow(const Tensor& tensor);
  // These four are row-major, and hold a pattern that shows a read before a write.
  Tensor counted(DType dtype, Extents shape);
  Tensor on_stack(DType dtype, Extents shape);
  Tensor in_arena(DType dtype, Extents shape, std::int64_t offset);
  // For values that compiled code never stores, so they count nowhere.
  Tensor scratch(DType dtype, Extents shape);

  void open_arena(std::int64_t bytes);
  std::size_t stack_depth() const { return stack_.size(); }
  void unwind_stack(std::size_t depth);

  static void check_readable(const Tensor& tensor);
  static void check_writable(const Tensor& tensor);
  static void retain(const Tensor& tensor);
  static void release(const Tensor& tensor);

  // As those of `runtime::Workspace`.
  std::optional<std::int64_t> share_of_limit(std::int64_t lanes) const;
  void charge_lanes(const Stats& total);

  // Makes the results independent of the run.
  void hand_over(std::vector<Datum>& results);
  // Call it when no tensor of the run is left.
  void report(Stats& stats) const;
  const Balance& balance() const { return balance_; }

  // Rounded up to the alignment of buffers. Throws `ir::SizeError` on overflow.
  static std::int64_t padded_bytes(DType dtype, Extents shape);

 private:
  struct Buffer;

  // The time from the birth of a counted buffer to that of the next one that is still there. Which
  // buffers are results is known only at the end, and the peak leaves them out.
  struct Period {
    std::int64_t peak = 0;
    std::int64_t result_bytes = 0;
  };

  static Buffer& buffer_of(const Tensor& tensor);
  std::shared_ptr<void> allocate(std::int64_t bytes, const std::shared_ptr<Allocator>& allocator);
  void check_limit(std::int64_t bytes) const;
  void charge(std::int64_t bytes);
  void end(Buffer& buffer);
  void copy_out(std::vector<Datum>& results, const Buffer& buffer);

  const Settings& settings_;
  Balance balance_;
  std::int64_t bytes_in_use_ = 0;
  std::int64_t leaked_bytes_ = 0;
  std::int64_t allocations_ = 0;
  std::list<Period> periods_{Period{}};
  std::shared_ptr<void> arena_;
  std::int64_t arena_bytes_ = 0;
  std::map<const ir::Weight*, Tensor> constants_;
  std::vector<Tensor> unpacked_;  // keeps their memory
  std::vector<std::shared_ptr<Buffer>> stack_;
};

}  // namespace hostjit::interp
