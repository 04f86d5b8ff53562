#include "memory.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "failure.hpp"

namespace stand_in {
namespace {

constexpr std::size_t gap = std::size_t{1} << 24;
// Beyond this, pages stay untouched, so that a test can afford an allocation of gigabytes.
constexpr std::size_t most_garbage = std::size_t{1} << 25;

}  // namespace

void fill_with_garbage(std::span<std::byte> bytes) {
  constexpr std::uint16_t garbage = 0x7FF5;
  if (bytes.empty()) {
    return;
  }
  std::memcpy(bytes.data(), &garbage, std::min(bytes.size(), sizeof garbage));
  for (std::size_t filled = sizeof garbage; filled < bytes.size(); filled *= 2) {
    std::memcpy(&bytes[filled], bytes.data(), std::min(filled, bytes.size() - filled));
  }
}

std::shared_ptr<Allocation> Allocations::before(Address address) const {
  const auto after = by_address_.upper_bound(address);
  return after == by_address_.begin() ? nullptr : std::prev(after)->second;
}

Allocation* Allocations::holding(Address address, std::size_t size) const {
  const auto nearest = before(address);
  return nearest && nearest->holds(address, size) ? nearest.get() : nullptr;
}

Address Memory::fresh_address(std::size_t size) {
  const Address address = next_ + gap + alignment;
  next_ += (size / gap + 2) * gap;
  return address;
}

void Memory::map(const std::shared_ptr<Allocation>& allocation) {
  void* bytes = nullptr;
  require(posix_memalign(&bytes, alignment, allocation->size) == 0, "the host has no memory left",
          Status::out_of_memory);
  allocation->bytes.reset(static_cast<std::byte*>(bytes));
  fill_with_garbage({allocation->bytes.get(), std::min(allocation->size, most_garbage)});
  if (allocation->kind == Allocation::Kind::pinned) {
    allocation->address = reinterpret_cast<Address>(bytes);
  }
  mapped_.insert(allocation);
}

void Memory::unmap(Allocation& allocation) {
  allocation.bytes.reset();
  allocation.marks = std::vector<std::uint32_t>();
  mapped_.erase(allocation.address);
}

Allocation& Memory::allocation_of(Address address, std::size_t size, int device) const {
  if (Allocation* found = mapped_.holding(address, size)) {
    require(found->is_visible_to(device), "an access to another device's memory",
            Status::illegal_address);
    return *found;
  }
  const auto nearest = mapped_.before(address + gap / 4);
  if (nearest && address < nearest->address + nearest->size + gap / 4) {
    fail(Status::illegal_address, "out of bounds: {} bytes at offset {} of an allocation of {}",
         size, static_cast<std::int64_t>(address - nearest->address), nearest->size);
  }
  fail(Status::illegal_address, "an access of {} bytes at {:#x}, which is {}", size, address,
       is_device_address(address) ? "freed, or not yet allocated"
                                  : "neither device nor pinned memory");
}

std::byte* Memory::bytes(Address address, std::size_t size, int device) const {
  const Allocation& allocation = allocation_of(address, size, device);
  return allocation.bytes.get() + (address - allocation.address);
}

}  // namespace stand_in
