// The CUDA driver as a test calls it, with no toolkit: the real one, or the one that
// HOSTJIT_CUDA_DRIVER names.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace hostjit::test {

// Null if the driver has no such symbol.
inline void* driver_symbol(const std::string& name) {
  static void* const library = [] {
    const char* path = std::getenv("HOSTJIT_CUDA_DRIVER");
    void* opened = dlopen(path != nullptr ? path : "libcuda.so.1", RTLD_NOW);
    if (opened == nullptr) {
      throw std::runtime_error(std::string("there is no CUDA driver: ") + dlerror());
    }
    return opened;
  }();
  return dlsym(library, name.c_str());
}

// Every parameter of the driver and of cuBLAS is a pointer or an integer, and takes one 64-bit
// register or stack slot.
template <typename... Arguments>
int call_with_words(void* function, Arguments... arguments) {
  const auto word = []<typename T>(T argument) {
    if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
      return reinterpret_cast<std::uint64_t>(argument);
    } else {
      return static_cast<std::uint64_t>(argument);
    }
  };
  return reinterpret_cast<int (*)(decltype(word(arguments))...)>(function)(word(arguments)...);
}

// Calls the function of that bare name, as CUDA 12.0 declares it, and returns its status.
template <typename... Arguments>
int cu_status(const char* name, Arguments... arguments) {
  void* function = nullptr;
  call_with_words(driver_symbol("cuGetProcAddress_v2"), name, &function, 12000, 0, nullptr);
  if (function == nullptr) {
    throw std::runtime_error(std::string("the driver has no ") + name);
  }
  return call_with_words(function, arguments...);
}

// Throws unless it succeeds.
template <typename... Arguments>
void cu(const char* name, Arguments... arguments) {
  if (const int status = cu_status(name, arguments...); status != 0) {
    throw std::runtime_error(std::string(name) + " gives " + std::to_string(status));
  }
}

// Makes a device's primary context current on this thread.
class CurrentContext {
 public:
  explicit CurrentContext(int device = 0) {
    void* context = nullptr;
    cu("cuInit", 0);
    cu("cuDevicePrimaryCtxRetain", &context, device);
    cu("cuCtxPushCurrent", context);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    void* popped = nullptr;
    call_with_words(pop_, &popped);
  }

 private:
  void* pop_ = driver_symbol("cuCtxPopCurrent_v2");
};

}  // namespace hostjit::test
