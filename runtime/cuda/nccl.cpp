#include "runtime/cuda/nccl.hpp"

#include <dlfcn.h>

#include <cstdlib>

namespace hostjit::runtime::cuda {
namespace {

class NcclLibrary : public Library {
 public:
  // The soname finds a copy that the process has loaded, such as PyTorch's.
  NcclLibrary() {
    const char* named = std::getenv("HOSTJIT_NCCL");
    file_ = dlopen(named != nullptr ? named : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (file_ == nullptr) {
      throw Error(std::string("collectives on a GPU need NCCL (") + dlerror() +
                  "): import torch first, put it on the library path, or name it in HOSTJIT_NCCL");
    }
  }

  void* find(const char* name) const override {
    void* function = dlsym(file_, name);
    if (function == nullptr) {
      throw Error(std::string("NCCL does not offer ") + name + ": it must be 2.14 or later");
    }
    return function;
  }

  std::string describe(int status) const override {
    return reinterpret_cast<const char* (*)(int)>(find("ncclGetErrorString"))(status);
  }

 private:
  void* file_;
};

struct Opened {
  NcclLibrary library;
  Nccl functions{library};
};

}  // namespace

const Nccl& nccl() {
  static const Opened& opened = *new Opened;
  return opened.functions;
}

}  // namespace hostjit::runtime::cuda
