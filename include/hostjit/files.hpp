// Saving a program together with data of the caller's, checking a saved one, and caching text.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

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

// For a front end's traces: what `make` gives, or gave before for this key and this build of
// hostjit. It is kept in the compile cache, so the key must hold all else that it depends on.
HOSTJIT_API std::string cached(std::string_view key, const std::function<std::string()>& make);

}  // namespace hostjit
