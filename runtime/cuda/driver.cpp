#include "runtime/cuda/driver.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>

namespace hostjit::runtime::cuda {
namespace {

// Looked up by bare name, `dlsym` gives the oldest ABI of a function; `cuGetProcAddress` gives that
// of the version asked for.
class DriverLibrary : public Library {
 public:
  DriverLibrary() {
    const char* named = std::getenv("HOSTJIT_CUDA_DRIVER");
    void* file = dlopen(named != nullptr ? named : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (file == nullptr) {
      throw Error(std::string("there is no NVIDIA driver (") + dlerror() + ")");
    }
    lookup_ = reinterpret_cast<Lookup>(dlsym(file, "cuGetProcAddress_v2"));
    if (lookup_ == nullptr) {
      throw Error("the NVIDIA driver is older than version 525 (CUDA 12.0)");
    }
    error_name_ = reinterpret_cast<Text>(DriverLibrary::find("cuGetErrorName"));
    error_text_ = reinterpret_cast<Text>(DriverLibrary::find("cuGetErrorString"));
  }

  void* find(const char* name) const override {
    constexpr std::uint64_t legacy_stream = 1;
    void* function = nullptr;
    const int status = lookup_(name, &function, api_version, legacy_stream, nullptr);
    if (status != 0 || function == nullptr) {
      throw Error(std::string("the NVIDIA driver does not offer ") + name + " (status " +
                  std::to_string(status) + ")");
    }
    return function;
  }

  std::string describe(int status) const override {
    const char* name = nullptr;
    const char* text = nullptr;
    if (error_name_(status, &name) != 0 || error_text_(status, &text) != 0) {
      return "status " + std::to_string(status);
    }
    return std::string(name) + " (" + text + ")";
  }

 private:
  using Lookup = int (*)(const char*, void**, int, std::uint64_t, int*);
  using Text = int (*)(int, const char**);

  Lookup lookup_;
  Text error_name_;
  Text error_text_;
};

std::atomic<bool>& forked() {
  static std::atomic<bool> flag = false;
  return flag;
}

struct Opened {
  Opened() {
    functions.init(0);
    pthread_atfork(nullptr, nullptr, [] { forked() = true; });
  }

  DriverLibrary library;
  Driver functions{library};
};

}  // namespace

const Driver& driver() {
  if (is_forked()) {
    throw RunError(
        "CUDA cannot be used in a process that was forked after CUDA was initialised: compile "
        "after the fork, or start workers with spawn");
  }
  // Never destroyed: results may be dropped while the process exits.
  static const Opened& opened = *new Opened;
  return opened.functions;
}

bool is_forked() noexcept { return forked().load(std::memory_order_relaxed); }

}  // namespace hostjit::runtime::cuda
