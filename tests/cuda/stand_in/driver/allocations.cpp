#include "driver/allocations.hpp"

#include "driver/streams.hpp"

namespace stand_in {
namespace {

using Kind = Allocation::Kind;

constexpr int release_threshold = 4;

// `CUmemPoolProps`.
struct PoolProperties {
  int allocation_type;
  int handle_types;
  int location_type;
  int location;
  void* security;
  std::size_t most_bytes;
  std::array<unsigned char, 56> reserved;
};

std::shared_ptr<Allocation> new_allocation(Kind kind, std::size_t size, int device) {
  require(size != 0, "an allocation of 0 bytes");
  const std::int64_t left = machine().settings.memory - machine().held_bytes;
  require(left > 0 && size <= static_cast<std::size_t>(left), "the device is full",
          Status::out_of_memory);
  return std::make_shared<Allocation>(Allocation{.kind = kind,
                                                 .address = machine().memory.fresh_address(size),
                                                 .size = size,
                                                 .device = device});
}

Address allocate_now(Kind kind, std::size_t size) {
  const int device = current_context().device;
  refuse_if_thread_is_restricted();
  const auto allocation = new_allocation(kind, size, device);
  machine().memory.map(allocation);
  hold(allocation);
  return allocation->address;
}

std::shared_ptr<Allocation> allocation_at(Address address, bool pinned) {
  auto allocation = machine().held.before(address);
  require(
      allocation && allocation->address == address && (allocation->kind == Kind::pinned) == pinned,
      "this is not the start of a live allocation of that kind");
  return allocation;
}

// Nothing waits for queued work, which therefore faults if it needs the memory.
void free_now(Address address, bool pinned) {
  current_context();
  refuse_if_thread_is_restricted();
  const auto allocation = allocation_at(address, pinned);
  let_go(*allocation);
  allocation->is_cancelled = true;
  machine().memory.unmap(*allocation);
}

// As a real pool does, this gives the latest block that the stream may have.
Address reused_or(Pool& pool, const Stream& stream, std::size_t size, Address fresh) {
  const auto [first, last] = pool.freed.equal_range(size);
  for (auto entry = last; entry != first && machine().settings.reuse != 0;) {
    const Pool::Freed freed = (--entry)->second;
    if (freed.stream == stream.id || !is_pending(freed.release)) {
      pool.freed.erase(entry);
      return freed.address;
    }
  }
  return fresh;
}

Address allocate_in_order(std::size_t size, Handle pool_handle, Stream& stream) {
  const auto pool = machine().pools.share(pool_handle);
  const auto allocation = new_allocation(Kind::pooled, size, pool->device);
  if (!stream.end.capture) {
    refuse_if_thread_is_restricted();
    allocation->address = reused_or(*pool, stream, size, allocation->address);
  }
  const auto map = [allocation] {
    if (!allocation->is_cancelled) {
      machine().memory.map(allocation);
    }
  };
  submit(stream, {.action = map, .is_bookkeeping = true});
  if (stream.end.capture) {
    stream.end.capture->graph->unfreed.push_back(allocation);
  } else {
    hold(allocation);
    machine().pool_of[allocation->address] = pool;
  }
  return allocation->address;
}

Node release_of(const std::shared_ptr<Allocation>& allocation) {
  const auto unmap = [allocation] {
    require(allocation->bytes != nullptr, "memory is freed on a stream before it is allocated",
            Status::illegal_address);
    machine().memory.unmap(*allocation);
  };
  return {.action = unmap, .is_bookkeeping = true};
}

void free_in_capture(Address address, Stream& stream) {
  auto& unfreed = stream.end.capture->graph->unfreed;
  const auto found = std::ranges::find(unfreed, address, &Allocation::address);
  if (found == unfreed.end()) {
    spoil(*stream.end.capture, Status::invalid_value,
          "a capture can free only what its graph allocates");
  }
  submit(stream, release_of(*found));
  unfreed.erase(found);
}

Handle add_pool(int device) {
  return machine().pools.add(std::make_shared<Pool>(Pool{.device = device}));
}

Handle default_pool(Context& context) {
  context.default_pool =
      context.default_pool != 0 ? context.default_pool : add_pool(context.device);
  return context.default_pool;
}

}  // namespace

void hold(const std::shared_ptr<Allocation>& allocation) {
  machine().held.insert(allocation);
  machine().held_bytes += static_cast<std::int64_t>(allocation->size);
}

void let_go(const Allocation& allocation) {
  machine().held_bytes -= static_cast<std::int64_t>(allocation.size);
  machine().pool_of.erase(allocation.address);
  machine().held.erase(allocation.address);
}

const Allocation& check_range(const Stream& stream, Address address, std::size_t size) {
  if (stream.end.capture) {
    for (const auto& allocation : stream.end.capture->graph->unfreed) {
      if (allocation->holds(address, size)) {
        return *allocation;
      }
    }
  }
  const Allocation* allocation = machine().held.holding(address, size);
  if (allocation == nullptr) {
    fail(Status::invalid_value, "the {} bytes at {:#x} are not within a live allocation", size,
         address);
  }
  return *allocation;
}

STAND_IN_EXPORT Status cuMemAlloc_v2(Address* address, std::size_t size) {
  return enter(__func__, [&] { give(address, allocate_now(Kind::plain, size)); });
}

STAND_IN_EXPORT Status cuMemFree_v2(Address address) {
  return enter(__func__, [&] { free_now(address, false); });
}

STAND_IN_EXPORT Status cuMemHostAlloc(Address* address, std::size_t size, unsigned flags) {
  return enter(__func__, [&] {
    require(flags <= 7, "bad flags");
    give(address, allocate_now(Kind::pinned, size));
  });
}

STAND_IN_EXPORT Status cuMemFreeHost(Address address) {
  return enter(__func__, [&] { free_now(address, true); });
}

STAND_IN_EXPORT Status cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return enter(__func__, [&] {
    current_context();
    give(free, machine().settings.memory - machine().held_bytes);
    give(total, machine().settings.memory);
  });
}

STAND_IN_EXPORT Status cuMemPoolCreate(Handle* pool, const PoolProperties* properties) {
  return enter(__func__, [&] {
    require(properties != nullptr && properties->allocation_type == 1 &&
                properties->handle_types == 0 && properties->location_type == 1 &&
                properties->security == nullptr && properties->most_bytes == 0 &&
                properties->reserved == decltype(properties->reserved){},
            "a pool is pinned memory of a device, and the other properties are 0");
    give(pool, add_pool(context_of_device(properties->location).device));
  });
}

STAND_IN_EXPORT Status cuMemPoolDestroy(Handle pool) {
  return enter(__func__, [&] { machine().pools.remove(pool); });
}

STAND_IN_EXPORT Status cuMemPoolSetAttribute(Handle pool, int attribute, const void* value) {
  return enter(__func__, [&] {
    require(attribute == release_threshold && value != nullptr,
            "the stand-in knows only the release threshold");
    machine().pools[pool].release_threshold = *static_cast<const std::uint64_t*>(value);
  });
}

STAND_IN_EXPORT Status cuMemPoolTrimTo(Handle pool, std::size_t /*kept_bytes*/) {
  return enter(__func__, [&] {
    std::erase_if(machine().pools[pool].freed,
                  [](const auto& entry) { return !is_pending(entry.second.release); });
  });
}

STAND_IN_EXPORT Status cuMemAllocFromPoolAsync(Address* address, std::size_t size, Handle pool,
                                               Handle stream) {
  return enter(__func__, [&] { give(address, allocate_in_order(size, pool, stream_of(stream))); });
}

STAND_IN_EXPORT Status cuMemAllocAsync(Address* address, std::size_t size, Handle stream) {
  return enter(__func__, [&] {
    give(address, allocate_in_order(size, default_pool(current_context()), stream_of(stream)));
  });
}

STAND_IN_EXPORT Status cuMemFreeAsync(Address address, Handle handle) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    if (stream.end.capture) {
      free_in_capture(address, stream);
      return;
    }
    refuse_if_thread_is_restricted();
    const auto allocation = allocation_at(address, false);
    submit(stream, release_of(allocation));
    if (const auto pool = machine().pool_of.find(address); pool != machine().pool_of.end()) {
      pool->second->freed.emplace(allocation->size,
                                  Pool::Freed{address, stream.id, stream.end.task});
    }
    let_go(*allocation);
  });
}

}  // namespace stand_in
