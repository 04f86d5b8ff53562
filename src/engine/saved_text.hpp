// The comments that `save` puts around IR text: the format's version, a manifest and a checksum.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace hostjit {

struct Manifest {
  std::string weights_file;  // beside the text; empty if there is none
  std::string weights_checksum;
  std::string metadata;
  std::map<std::string, std::string> attached;  // each tensor's name in the weights file
};

// Both throw a `ProgramError` that names `path`.
std::string seal(const std::filesystem::path& path, const Manifest& manifest,
                 std::string_view program_text);
// Nothing for plain IR text.
std::optional<Manifest> unseal(const std::filesystem::path& path, std::string_view text);

[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view reason);

}  // namespace hostjit
