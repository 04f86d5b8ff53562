// The memory that a device can reach. Device addresses lie where no process can map anything, so
// host code that follows one faults; the bytes behind them live elsewhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace stand_in {

using Address = std::uint64_t;

// Fills with what is NaN in every float type, and large in every integer type.
void fill_with_garbage(std::span<std::byte> bytes);

struct Allocation {
  enum class Kind : std::uint8_t { plain, pooled, pinned, variable, constant };

  Kind kind = Kind::plain;
  Address address = 0;
  std::size_t size = 0;
  int device = 0;
  // Freed by the host, perhaps before its stream came to allocate it.
  bool is_cancelled = false;
  std::unique_ptr<std::byte, decltype(&std::free)> bytes{nullptr, &std::free};
  // For each four bytes: which of them a launch has written, or read as unchanging.
  std::vector<std::uint32_t> marks;

  bool holds(Address first, std::size_t count) const {
    return first - address <= size && count <= size - (first - address);
  }
  bool is_visible_to(int accessor) const { return kind == Kind::pinned || device == accessor; }
};

// Allocations by address.
class Allocations {
 public:
  void insert(const std::shared_ptr<Allocation>& allocation) {
    by_address_[allocation->address] = allocation;
  }
  void erase(Address address) { by_address_.erase(address); }
  // The one that starts last at or before `address`, or null.
  std::shared_ptr<Allocation> before(Address address) const;
  // The one that holds the whole range, or null.
  Allocation* holding(Address address, std::size_t size) const;
  const auto& all() const { return by_address_; }

 private:
  std::map<Address, std::shared_ptr<Allocation>> by_address_;
};

// The devices' view: a stream-ordered allocation is here only between its place in the stream and
// that of its release.
class Memory {
 public:
  static constexpr std::size_t alignment = 256;

  static bool is_device_address(Address address) { return address >= first_address; }

  // A range never given before, aligned no better than promised, and far from its neighbours.
  Address fresh_address(std::size_t size);
  // Gives the allocation its bytes, which hold garbage. A pinned one takes their address.
  void map(const std::shared_ptr<Allocation>& allocation);
  void unmap(Allocation& allocation);

  // These throw the fault that `device` would raise.
  Allocation& allocation_of(Address address, std::size_t size, int device) const;
  std::byte* bytes(Address address, std::size_t size, int device) const;

 private:
  static constexpr Address first_address = Address{0xD} << 52;

  Allocations mapped_;
  Address next_ = first_address;
};

}  // namespace stand_in
