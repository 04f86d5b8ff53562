// Splits a kernel into its structure, which decides its code, and the words that a call passes.
#pragma once

#include <string>
#include <vector>

#include "kernel/kernel.hpp"

namespace hostjit::kernel {

// Constant extents and strides belong to the structure. Symbolic ones are passed, each once.
class Signature {
 public:
  explicit Signature(const Kernel& kernel);

  // Equal for kernels that can share their code.
  const std::string& key() const { return key_; }
  // A matmul's operands are not among them: its kernel is only the epilogue.
  const std::vector<Argument>& arguments() const { return arguments_; }
  // The position of a tensor, a symbolic size or a scalar node's word.
  std::size_t slot(const Argument& argument) const;

 private:
  void write(std::int64_t number);
  void write_argument(const Argument& argument);
  void write_size(ir::Size size);
  void write_access(const Access& access);
  void write_lookups(const std::vector<Lookup>& lookups);
  void write_node(const Node& node);

  std::string key_;
  std::vector<Argument> arguments_;
};

// A few words on what the kernel computes, such as `matmul_add_gelu`, for symbols and profiles.
std::string summarize(const Kernel& kernel);

}  // namespace hostjit::kernel
