#include "interp/memory.hpp"
#include "runtime/fork.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/strides.hpp"
#include "interp/step.hpp"
#include "runtime/abi.hpp"

namespace hostjit::interp {
namespace {

constexpr std::int64_t alignment = runtime::buffer_alignment;
// As a float of any width, it is huge.
constexpr int poison = 0x7B;

// Where tensors with no elements point.
alignas(alignment) constexpr std::byte nothing{};

Tensor poisoned(DType dtype, Extents shape, void* data, std::shared_ptr<void> buffer) {
  const auto bytes = static_cast<std::size_t>(count_of(shape) * size_of(dtype));
  if (bytes == 0) {
    data = const_cast<std::byte*>(&nothing);
  } else {
    std::memset(data, poison, bytes);
  }
  return {dtype, data, shape, {}, std::move(buffer)};
}

Tensor rehomed(const Tensor& tensor, void* data, std::shared_ptr<void> owner) {
  return {tensor.dtype(), data, tensor.shape(), tensor.strides(), std::move(owner)};
}

}  // namespace

struct Memory::Buffer {
  enum class Kind : std::uint8_t { argument, constant, counted, stack, arena, scratch };

  Buffer(Memory& memory, Kind kind, std::shared_ptr<void> storage = {}, std::int64_t bytes = 0)
      : memory(memory), kind(kind), storage(std::move(storage)), bytes(bytes) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    if (kind != Kind::counted || references == 0) {
      return;
    }
    if (memory.settings_.deallocs_are_complete && references > times_returned) {
      memory.leaked_bytes_ += bytes;
    }
    if (times_returned == 0) {
      memory.end(*this);
    }
  }

  Memory& memory;
  Kind kind;
  std::shared_ptr<void> storage;
  std::int64_t bytes;
  bool writable = true;
  std::int64_t references = 1;  // zero once it has ended
  std::int64_t times_returned = 0;
  std::list<Period>::iterator period;
};

Memory::Buffer& Memory::buffer_of(const Tensor& tensor) {
  return *static_cast<Buffer*>(tensor.owner().get());
}

std::int64_t Memory::padded_bytes(DType dtype, Extents shape) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(count_of(shape), size_of(dtype), &bytes) ||
      __builtin_add_overflow(bytes, alignment - 1, &bytes)) {
    throw ir::SizeError(fmt::format("the number of bytes of {}[{}] overflows 64 bits",
                                    name_of(dtype), fmt::join(shape, ", ")));
  }
  return bytes / alignment * alignment;
}

std::shared_ptr<void> Memory::allocate(std::int64_t bytes,
                                       const std::shared_ptr<Allocator>& allocator) {
  if (bytes == 0) {
    return nullptr;
  }
  const Allocator::Request request{static_cast<std::size_t>(bytes), alignment};
  void* data =
      allocator ? allocator->allocate(request) : std::aligned_alloc(alignment, request.bytes);
  if (data == nullptr) {
    throw Failure(fmt::format("out of memory for {} bytes", bytes));
  }
  *balance_ += bytes;
  return {data, [allocator, request, balance = balance_](void* memory) {
            allocator ? allocator->release(memory, request) : std::free(memory);
            *balance -= static_cast<std::int64_t>(request.bytes);
          }};
}

void Memory::check_limit(std::int64_t bytes) const {
  if (settings_.memory_limit && bytes > *settings_.memory_limit - bytes_in_use_) {
    throw Failure(fmt::format("{} more bytes would pass the memory limit of {} bytes", bytes,
                              *settings_.memory_limit));
  }
}

void Memory::charge(std::int64_t bytes) {
  bytes_in_use_ += bytes;
  periods_.back().peak = std::max(periods_.back().peak, bytes_in_use_);
}

void Memory::end(Buffer& buffer) {
  buffer.references = 0;
  buffer.storage.reset();
  bytes_in_use_ -= buffer.bytes;
  if (buffer.kind == Buffer::Kind::counted) {
    Period& before = *std::prev(buffer.period);
    before.peak = std::max(before.peak, buffer.period->peak);
    periods_.erase(buffer.period);
  }
}

Tensor Memory::argument(const Tensor& tensor, bool writable) {
  auto buffer = std::make_shared<Buffer>(*this, Buffer::Kind::argument, tensor.owner());
  buffer->writable = writable;
  return rehomed(tensor, tensor.data(), std::move(buffer));
}

Tensor Memory::borrow(const Tensor& tensor) {
  Tensor borrowed = argument(tensor, buffer_of(tensor).writable);
  buffer_of(borrowed).references = buffer_of(tensor).references;
  return borrowed;
}

std::optional<std::int64_t> Memory::share_of_limit(std::int64_t lanes) const {
  const std::optional<std::int64_t> limit = settings_.memory_limit;
  return limit ? std::optional((*limit - bytes_in_use_) / lanes) : std::nullopt;
}

void Memory::charge_lanes(const Stats& total) {
  allocations_ += total.allocations;
  leaked_bytes_ += total.live_bytes;
  charge(total.peak_bytes);
  bytes_in_use_ -= total.peak_bytes;
}

Tensor Memory::constant(const ir::Weight& weight) {
  if (const auto found = constants_.find(&weight); found != constants_.end()) {
    return found->second;
  }
  const runtime::ForkDelay delay;
  const Tensor& tensor = unpacked_.emplace_back(weight.dense());
  auto buffer = std::make_shared<Buffer>(*this, Buffer::Kind::constant);
  buffer->writable = false;
  return constants_.emplace(&weight, rehomed(tensor, tensor.data(), buffer)).first->second;
}

Tensor Memory::counted(DType dtype, Extents shape) {
  const std::int64_t bytes = padded_bytes(dtype, shape);
  check_limit(bytes);
  allocations_ += bytes > 0 ? 1 : 0;
  const auto buffer = std::make_shared<Buffer>(*this, Buffer::Kind::counted,
                                               allocate(bytes, settings_.allocator), bytes);
  buffer->period = periods_.emplace(periods_.end());
  charge(bytes);
  return poisoned(dtype, shape, buffer->storage.get(), buffer);
}

Tensor Memory::on_stack(DType dtype, Extents shape) {
  const std::int64_t bytes = padded_bytes(dtype, shape);
  check_limit(bytes);
  const auto& buffer = stack_.emplace_back(
      std::make_shared<Buffer>(*this, Buffer::Kind::stack, allocate(bytes, nullptr), bytes));
  charge(bytes);
  return poisoned(dtype, shape, buffer->storage.get(), buffer);
}

Tensor Memory::in_arena(DType dtype, Extents shape, std::int64_t offset) {
  const std::int64_t bytes = padded_bytes(dtype, shape);
  if (bytes > 0 && (offset < 0 || offset > arena_bytes_ - bytes)) {
    throw std::logic_error("a planned buffer lies outside the arena");
  }
  return poisoned(dtype, shape,
                  bytes > 0 ? static_cast<std::byte*>(arena_.get()) + offset : nullptr,
                  std::make_shared<Buffer>(*this, Buffer::Kind::arena));
}

Tensor Memory::scratch(DType dtype, Extents shape) {
  const auto buffer = std::make_shared<Buffer>(*this, Buffer::Kind::scratch,
                                               allocate(padded_bytes(dtype, shape), nullptr));
  return poisoned(dtype, shape, buffer->storage.get(), buffer);
}

void Memory::open_arena(std::int64_t bytes) {
  arena_bytes_ = padded_bytes(DType::u8, Shape{bytes});
  check_limit(arena_bytes_);
  allocations_ += bytes > 0 ? 1 : 0;
  arena_ = allocate(arena_bytes_, settings_.allocator);
  charge(arena_bytes_);
}

void Memory::unwind_stack(std::size_t depth) {
  for (; stack_.size() > depth; stack_.pop_back()) {
    end(*stack_.back());
  }
}

void Memory::check_readable(const Tensor& tensor) {
  const Buffer& buffer = buffer_of(tensor);
  if (buffer.references == 0) {
    throw std::logic_error(buffer.kind == Buffer::Kind::stack
                               ? "an alloca is used after the end of its scope"
                               : "a buffer is used after its last dealloc");
  }
}

void Memory::check_writable(const Tensor& tensor) {
  check_readable(tensor);
  if (!buffer_of(tensor).writable) {
    throw std::logic_error("a constant or a read-only argument is written");
  }
}

void Memory::retain(const Tensor& tensor) {
  if (Buffer& buffer = buffer_of(tensor); buffer.kind == Buffer::Kind::counted) {
    check_readable(tensor);
    ++buffer.references;
  }
}

void Memory::release(const Tensor& tensor) {
  if (Buffer& buffer = buffer_of(tensor); buffer.kind == Buffer::Kind::counted) {
    if (buffer.references == 0) {
      throw std::logic_error("a buffer is freed twice");
    }
    if (--buffer.references == 0) {
      buffer.memory.end(buffer);
    }
  }
}

// Moves all the results in `buffer` to one new buffer, where they overlap as before.
void Memory::copy_out(std::vector<Datum>& results, const Buffer& buffer) {
  std::vector<Tensor*> sharing;
  ByteRange hull;
  for (Datum& result : results) {
    auto* tensor = std::get_if<Tensor>(&result);
    if (tensor == nullptr || &buffer_of(*tensor) != &buffer) {
      continue;
    }
    sharing.push_back(tensor);
    if (const ByteRange range = byte_range(*tensor); range.end != 0) {
      hull.begin = hull.end == 0 ? range.begin : std::min(hull.begin, range.begin);
      hull.end = std::max(hull.end, range.end);
    }
  }
  const Tensor copy = counted(DType::u8, Shape{static_cast<std::int64_t>(hull.end - hull.begin)});
  for (Tensor* tensor : sharing) {
    auto* data = static_cast<std::byte*>(copy.data());
    if (tensor->element_count() != 0) {
      const std::size_t lead = reinterpret_cast<std::uintptr_t>(tensor->data()) - hull.begin;
      std::memcpy(data, static_cast<std::byte*>(tensor->data()) - lead, hull.end - hull.begin);
      data += lead;
    }
    *tensor = rehomed(*tensor, data, copy.owner());
  }
}

void Memory::hand_over(std::vector<Datum>& results) {
  for (const Datum& result : results) {
    if (const auto* tensor = std::get_if<Tensor>(&result)) {
      check_readable(*tensor);
      const Tensor keeps_buffer = *tensor;
      const Buffer& buffer = buffer_of(keeps_buffer);
      if (buffer.kind == Buffer::Kind::constant || buffer.kind == Buffer::Kind::arena) {
        copy_out(results, buffer);
      }
    }
  }
  for (Datum& result : results) {
    if (auto* tensor = std::get_if<Tensor>(&result)) {
      Buffer& buffer = buffer_of(*tensor);
      if (buffer.kind == Buffer::Kind::counted) {
        ++buffer.times_returned;
        buffer.period->result_bytes = buffer.bytes;
      }
      *tensor = rehomed(*tensor, tensor->data(), buffer.storage);
    }
  }
}

void Memory::report(Stats& stats) const {
  stats.allocations = allocations_;
  stats.peak_bytes = 0;
  stats.live_bytes = leaked_bytes_;
  std::int64_t result_bytes = 0;
  for (const Period& period : periods_) {
    result_bytes += period.result_bytes;
    stats.allocations -= period.result_bytes > 0 ? 1 : 0;
    stats.peak_bytes = std::max(stats.peak_bytes, period.peak - result_bytes);
  }
}

}  // namespace hostjit::interp
