// Devices and their primary contexts.
#include <cstdio>

#include "driver/allocations.hpp"
#include "driver/machine.hpp"
#include "driver/streams.hpp"

namespace stand_in {
namespace {

// By the numbers of `CUdevice_attribute`.
std::int64_t attribute_value(int attribute) {
  const std::int64_t capability = machine().settings.capability;
  const std::map<int, std::int64_t> values = {
      {1, 1024},              // threads in a block
      {2, 1024},              // a block's x
      {3, 1024},              // y
      {4, 64},                // z
      {5, 0x7FFF'FFFF},       // a grid's x
      {6, 65535},             // y
      {7, 65535},             // z
      {8, 48 << 10},          // shared memory in a block
      {10, 32},               // lanes
      {12, 65536},            // registers in a block
      {16, 4},                // multiprocessors
      {19, 1},                // can map host memory
      {39, 2048},             // threads in a multiprocessor
      {41, 1},                // unified addressing
      {75, capability / 10},  // major
      {76, capability % 10},  // minor
      {97, static_cast<std::int64_t>(shared_memory_limit())},
      {115, 1},  // has pools
  };
  const auto found = values.find(attribute);
  require(found != values.end(), "the stand-in does not know this attribute");
  return found->second;
}

Handle handle_of(const Context& context) { return 0x100 + Handle{16} * context.device; }

void push(Handle handle) {
  const auto found = std::ranges::find(machine().contexts, handle, handle_of);
  require(found != machine().contexts.end() && found->references != 0, "this is no live context",
          Status::invalid_context);
  require(caller().depth < caller().contexts.size(), "contexts are pushed and never popped");
  caller().contexts[caller().depth++] = &*found;
}

Handle top() { return caller().depth == 0 ? 0 : handle_of(*caller().contexts[caller().depth - 1]); }

// What the last release does: the context's memory is gone.
void reset(Context& context) {
  finish_all(context);
  context.fault.reset();
  const auto held = machine().held.all();
  for (const auto& [address, allocation] : held) {
    if (allocation->device == context.device) {
      let_go(*allocation);
      machine().memory.unmap(*allocation);
    }
  }
}

}  // namespace

std::size_t shared_memory_limit() {
  const std::int64_t capability = machine().settings.capability;
  const std::size_t kibibytes = capability < 80                        ? 64
                                : capability == 80 || capability == 87 ? 163
                                : capability >= 90 && capability < 120 ? 227
                                                                       : 99;
  return kibibytes << 10;
}

STAND_IN_EXPORT Status cuInit(unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    require(machine().settings.devices > 0, "there is no device", Status::no_device);
    machine().is_initialised = true;
  });
}

STAND_IN_EXPORT Status cuDeviceGetCount(int* count) {
  return enter(__func__, [&] {
    give(count, std::min<std::int64_t>(machine().settings.devices, std::ssize(machine().contexts)));
  });
}

STAND_IN_EXPORT Status cuDeviceGet(int* device, int ordinal) {
  return enter(__func__, [&] { give(device, context_of_device(ordinal).device); });
}

STAND_IN_EXPORT Status cuDeviceGetName(char* name, int length, int device) {
  return enter(__func__, [&] {
    require(name != nullptr && length > 0, "there is no room for the name");
    std::snprintf(name, length, "Stand-in %d (not a GPU)", context_of_device(device).device);
  });
}

STAND_IN_EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return enter(__func__, [&] {
    context_of_device(device);
    give(value, attribute_value(attribute));
  });
}

STAND_IN_EXPORT Status cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  return enter(__func__, [&] {
    context_of_device(device);
    give(bytes, machine().settings.memory);
  });
}

STAND_IN_EXPORT Status cuDevicePrimaryCtxRetain(Handle* result, int device) {
  return enter(__func__, [&] {
    Context& context = context_of_device(device);
    give(result, handle_of(context));
    ++context.references;
    if (context.streams.empty()) {
      add_stream(context, Stream::Kind::legacy);
    }
  });
}

STAND_IN_EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) {
  return enter(__func__, [&] {
    Context& context = context_of_device(device);
    require(context.references != 0, "the context is not retained", Status::invalid_context);
    if (--context.references == 0) {
      reset(context);
    }
  });
}

STAND_IN_EXPORT Status cuCtxGetCurrent(Handle* context) {
  return enter(__func__, [&] { give(context, top()); });
}

STAND_IN_EXPORT Status cuCtxGetDevice(int* device) {
  return enter(__func__, [&] { give(device, current_context().device); });
}

STAND_IN_EXPORT Status cuCtxSetCurrent(Handle context) {
  return enter(__func__, [&] {
    caller().depth -= caller().depth != 0;
    if (context != 0) {
      push(context);
    }
  });
}

STAND_IN_EXPORT Status cuCtxPushCurrent_v2(Handle context) {
  return enter(__func__, [&] { push(context); });
}

STAND_IN_EXPORT Status cuCtxPopCurrent_v2(Handle* context) {
  return enter(__func__, [&] {
    require(caller().depth != 0, "no context is current on this thread", Status::invalid_context);
    if (context != nullptr) {
      *context = top();
    }
    --caller().depth;
  });
}

STAND_IN_EXPORT Status cuCtxSynchronize() {
  return enter(__func__, [&] {
    Context& context = current_context();
    for (const auto& stream : context.streams) {
      refuse_if_capturing(*stream);
    }
    finish_all(context);
    check_healthy(context);
  });
}

}  // namespace stand_in
