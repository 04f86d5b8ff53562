// What `save` puts in a weights file: each tensor once, and matrices as the CPU multiplies by them.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "ir/function.hpp"
#include "text/safetensors.hpp"

namespace hostjit {

class StoredTensors {
 public:
  // IR text whose large constants are in `weights_file`. They are added.
  std::string print_storing(const ir::Function& function, const std::string& weights_file);
  // Gives the name that it is stored under. `panels` describes a packed matrix.
  std::string add(std::string name, const Tensor& tensor, const std::string& panels = {});

  const text::NamedTensors& tensors() const { return tensors_; }
  // With a checksum of the tensors, by which the file shows that a save wrote it.
  text::Metadata metadata() const;

 private:
  text::NamedTensors tensors_;
  text::Metadata metadata_;
  std::unordered_map<std::string, std::string> by_contents_;
};

// Whether it is, byte for byte, a file that a save wrote. This reads it through.
bool is_intact(const MappedFile& file);

}  // namespace hostjit
