// The comments that `save` puts around IR text: the format's version, a manifest and a checksum.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace hostjit {

inline constexpr std::uint64_t format_version = 2;

struct Manifest {
  std::uint64_t version = format_version;
  std::string weights_file;  // beside the text; empty if there is none
  // Of that file's header, which has a checksum of the tensors. In version 1, of the whole file.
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
