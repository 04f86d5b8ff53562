// A function of a CUDA library that is found at run time, and whose status is checked.
#pragma once

#include <string>

#include "hostjit/error.hpp"

namespace hostjit::runtime::cuda {

// Where the functions of one library come from.
class Library {
 public:
  virtual ~Library() = default;
  // Throws if the library lacks it.
  virtual void* find(const char* name) const = 0;
  virtual std::string describe(int status) const = 0;
};

template <typename... Parameters>
class Function {
 public:
  using Pointer = int (*)(Parameters...);

  Function(const Library& library, const char* name)
      : library_(&library), name_(name), pointer_(reinterpret_cast<Pointer>(library.find(name))) {}

  // Throws a `RunError` that names the function.
  void operator()(Parameters... arguments) const { check(pointer_(arguments...)); }
  Pointer unchecked() const { return pointer_; }
  const char* name() const { return name_; }

  void check(int status) const {
    if (status != 0) {
      throw RunError(failure(status));
    }
  }
  std::string failure(int status) const {
    return std::string(name_) + " failed: " + library_->describe(status);
  }

 private:
  const Library* library_;
  const char* name_;
  Pointer pointer_;
};

}  // namespace hostjit::runtime::cuda
