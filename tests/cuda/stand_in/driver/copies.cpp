// Copies and fills. Their bytes land when the stream gets there, not before.
#include <cstring>

#include "driver/allocations.hpp"
#include "driver/streams.hpp"

namespace stand_in {
namespace {

// One side of a copy: where its bytes are, at the time that the copy runs.
using Side = std::function<std::byte*()>;

Side device_side(const Stream& stream, Address address, std::size_t size) {
  const int device = check_range(stream, address, size).device;
  return [=] { return machine().memory.bytes(address, size, device); };
}

bool is_pinned(const void* host) {
  return machine().held.holding(reinterpret_cast<Address>(host), 1) != nullptr;
}

Side host_side(const Stream& stream, const void* host, std::size_t size) {
  const auto address = reinterpret_cast<Address>(host);
  require(host != nullptr && !Memory::is_device_address(address), "this is not a host pointer");
  if (is_pinned(host)) {
    return device_side(stream, address, size);
  }
  return [host] { return static_cast<std::byte*>(const_cast<void*>(host)); };
}

void copy(Stream& stream, const Side& to, const Side& from, std::size_t size) {
  submit(stream, {[=] { std::memcpy(to(), from(), size); }});
}

void upload(Address to, const void* from, std::size_t size, Stream& stream) {
  if (size == 0) {
    return;
  }
  Side source = host_side(stream, from, size);
  if (!is_pinned(from) && !stream.end.capture) {
    // Pageable memory is staged before the call returns.
    source = [staged = std::make_shared<std::vector<std::byte>>(source(), source() + size)] {
      return staged->data();
    };
  }
  copy(stream, device_side(stream, to, size), source, size);
}

void download(void* to, Address from, std::size_t size, Stream& stream) {
  if (size != 0) {
    copy(stream, host_side(stream, to, size), device_side(stream, from, size), size);
  }
}

void copy_on_device(Address to, Address from, std::size_t size, Stream& stream) {
  if (size != 0) {
    require(to - from >= size && from - to >= size, "the two ranges overlap");
    copy(stream, device_side(stream, to, size), device_side(stream, from, size), size);
  }
}

template <typename Element>
void fill(Address to, Element value, std::size_t count, Stream& stream) {
  if (count != 0) {
    require(to % sizeof value == 0 && count <= SIZE_MAX / sizeof value,
            "the address is misaligned, or the count too large");
    submit(stream, {[=, bytes = device_side(stream, to, count * sizeof value)] {
             std::fill_n(reinterpret_cast<Element*>(bytes()), count, value);
           }});
  }
}

Stream& legacy_stream() {
  refuse_if_thread_is_restricted();
  return stream_of(0);
}

}  // namespace

STAND_IN_EXPORT Status cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t size,
                                            Handle stream) {
  return enter(__func__, [&] { upload(to, from, size, stream_of(stream)); });
}

STAND_IN_EXPORT Status cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t size,
                                            Handle stream) {
  return enter(__func__, [&] { download(to, from, size, stream_of(stream)); });
}

STAND_IN_EXPORT Status cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size,
                                            Handle stream) {
  return enter(__func__, [&] { copy_on_device(to, from, size, stream_of(stream)); });
}

STAND_IN_EXPORT Status cuMemcpyHtoD_v2(Address to, const void* from, std::size_t size) {
  return enter(__func__, [&] {
    upload(to, from, size, legacy_stream());
    if (is_pinned(from)) {
      finish(legacy_stream().end.task);
    }
  });
}

STAND_IN_EXPORT Status cuMemcpyDtoH_v2(void* to, Address from, std::size_t size) {
  return enter(__func__, [&] {
    download(to, from, size, legacy_stream());
    finish(legacy_stream().end.task);
    current_context();
  });
}

STAND_IN_EXPORT Status cuMemcpyDtoD_v2(Address to, Address from, std::size_t size) {
  return enter(__func__, [&] { copy_on_device(to, from, size, legacy_stream()); });
}

STAND_IN_EXPORT Status cuMemsetD8Async(Address to, std::uint8_t value, std::size_t count,
                                       Handle stream) {
  return enter(__func__, [&] { fill(to, value, count, stream_of(stream)); });
}

STAND_IN_EXPORT Status cuMemsetD16Async(Address to, std::uint16_t value, std::size_t count,
                                        Handle stream) {
  return enter(__func__, [&] { fill(to, value, count, stream_of(stream)); });
}

STAND_IN_EXPORT Status cuMemsetD32Async(Address to, std::uint32_t value, std::size_t count,
                                        Handle stream) {
  return enter(__func__, [&] { fill(to, value, count, stream_of(stream)); });
}

}  // namespace stand_in
