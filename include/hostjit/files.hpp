// Saving a program together with data of the caller's, and checking a saved one.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "hostjit/export.hpp"
#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"

namespace hostjit {

struct Attachments {
  // Any UTF-8 text, such as JSON.
  std::string metadata;
  // Host tensors. `load` gives each in dense memory of its own, which may be written.
  std::map<std::string, Tensor, std::less<>> tensors;
};

// These throw `ProgramError`.
HOSTJIT_API void save(const Program& program, const std::filesystem::path& path,
                      const Attachments& attachments);
HOSTJIT_API Program load(const std::filesystem::path& path, const std::string& entry,
                         Attachments& attachments);
// Reads a saved program's weights through, which `load` does not, and compares their checksum.
HOSTJIT_API void verify(const std::filesystem::path& path);

}  // namespace hostjit
