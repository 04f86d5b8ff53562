#include "runtime/cuda/cublas.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <utility>

namespace hostjit::runtime::cuda {
namespace {

class BlasLibrary : public Library {
 public:
  // `plain` is cuBLAS itself, which names the statuses of both libraries.
  BlasLibrary(void* file, void* plain)
      : file_(file),
        status_name_(reinterpret_cast<const char* (*)(int)>(dlsym(plain, "cublasGetStatusName"))) {}

  void* find(const char* name) const override {
    void* function = dlsym(file_, name);
    if (function == nullptr) {
      throw Error(std::string("cuBLAS does not offer ") + name);
    }
    return function;
  }

  std::string describe(int status) const override {
    return status_name_ != nullptr ? status_name_(status) : "status " + std::to_string(status);
  }

 private:
  void* file_;
  const char* (*status_name_)(int);
};

// A copy that the process has loaded comes first: PyTorch keeps its own off the search path.
void* open_library(const std::string& stem, const char* variable) {
  constexpr int mode = RTLD_NOW | RTLD_LOCAL;
  if (const char* named = std::getenv(variable)) {
    void* file = dlopen(named, mode);
    if (file == nullptr) {
      throw Error(std::string(variable) + ": " + dlerror());
    }
    return file;
  }
  int version = 0;
  driver().version(&version);
  for (const int loaded_only : {RTLD_NOLOAD, 0}) {
    for (const int major : {13, 12}) {
      const std::string name = stem + ".so." + std::to_string(major);
      if (void* file =
              major * 1000 <= version ? dlopen(name.c_str(), mode | loaded_only) : nullptr) {
        return file;
      }
    }
  }
  throw Error("matmuls on a GPU need " + stem +
              ".so.13 or .12: import torch first, put it on the library path, or name it in " +
              variable);
}

struct Opened {
  // cuBLAS needs cuBLASLt, and finds it by its soname once it is loaded.
  void* lt_file = open_library("libcublasLt", "HOSTJIT_CUBLASLT");
  void* plain_file = open_library("libcublas", "HOSTJIT_CUBLAS");
  BlasLibrary plain{plain_file, plain_file};
  BlasLibrary lt{lt_file, plain_file};
  Cublas functions{plain, lt};
};

}  // namespace

const Cublas& cublas() {
  static const Opened& opened = *new Opened;
  return opened.functions;
}

}  // namespace hostjit::runtime::cuda
