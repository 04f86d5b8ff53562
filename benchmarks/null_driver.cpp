// A CUDA driver that does nothing, so that a benchmark sees only the time of its caller.
#include <cstdint>
#include <map>
#include <string_view>

namespace {

constexpr std::uintptr_t some_address = std::uintptr_t{1} << 40;

int succeed() { return 0; }

int give_one(int* number) {
  *number = 1;
  return 0;
}

int give_handle(std::uintptr_t* handle) {
  *handle = some_address;
  return 0;
}

// Asked only for the compute capability, which is then 9.0.
int give_attribute(int* value, int attribute) {
  constexpr int major = 75;
  *value = attribute == major ? 9 : 0;
  return 0;
}

int give_node(void* /*stream*/, int* /*status*/, void* /*id*/, void* /*graph*/,
              const std::uintptr_t** nodes, std::size_t* count) {
  *nodes = &some_address;
  *count = 1;
  return 0;
}

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int cuGetProcAddress_v2(
    const char* name, void** function, int /*version*/, std::uint64_t /*flags*/, int* /*found*/) {
  const std::map<std::string_view, void*> answering{
      {"cuDeviceGetCount", address_of(give_one)},
      {"cuDeviceGetAttribute", address_of(give_attribute)},
      {"cuMemAllocFromPoolAsync", address_of(give_handle)},
      {"cuModuleGetFunction", address_of(give_handle)},
      {"cuStreamGetCaptureInfo", address_of(give_node)}};
  const auto found = answering.find(name);
  *function = found != answering.end() ? found->second : address_of(succeed);
  return 0;
}
