// Copies of tensors that a call makes around its program, on the host or on the program's device.
#pragma once

#include <map>
#include <tuple>

#include "hostjit/executable.hpp"
#include "runtime/fork.hpp"

namespace hostjit {

class Copier {
 public:
  explicit Copier(const Options& options);

  // The dtypes and shapes are equal, and the memory is disjoint.
  void copy(const Tensor& from, const Tensor& to, Stream stream);
  // A new row-major tensor, where `tensor` is.
  Tensor duplicate(const Tensor& tensor, Stream stream);

 private:
  // What cannot be done on the host is a program of one `copy`, compiled when first needed.
  Executable program_for(const Tensor& tensor, bool with_destination);

  Options options_;
  runtime::Turns turns_;
  std::map<std::tuple<DType, std::size_t, bool>, Executable> programs_;
};

}  // namespace hostjit
