// Both the first line and the last mark a saved file, so damage to either still leaves it known.
#include "engine/saved_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "hostjit/error.hpp"
#include "jit/digest.hpp"

namespace hostjit {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, weights_file, weights_checksum, metadata, attached)

namespace {

constexpr std::string_view version_mark = "// hostjit format ";
constexpr std::string_view manifest_mark = "// ";
constexpr std::string_view checksum_mark = "// hostjit checksum ";

// An editor or version control may have added a byte-order mark, or changed the line ends.
std::string_view trimmed(std::string_view text) {
  text.remove_prefix(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string checksum_line(std::string covered) {
  std::erase(covered, '\r');
  return std::string(checksum_mark) + jit::checksum(covered);
}

std::uint64_t checked_version(const std::filesystem::path& path, std::string_view digits) {
  std::uint64_t version = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), version);
  if (version > format_version) {
    refuse_file(path, fmt::format("it has format version {}, but this hostjit reads only up to "
                                  "version {}; a newer hostjit saved it",
                                  version, format_version));
  }
  return version;
}

Manifest read_manifest(const std::filesystem::path& path, std::string_view text) {
  std::string_view line = text.substr(text.find('\n') + 1);
  line = line.substr(0, line.find('\n'));
  line.remove_prefix(std::min(line.size(), manifest_mark.size()));
  try {
    return nlohmann::json::parse(line).get<Manifest>();
  } catch (const nlohmann::json::exception&) {
    refuse_file(path, "it is damaged: its second line is not a manifest");
  }
}

}  // namespace

std::string seal(const std::filesystem::path& path, const Manifest& manifest,
                 std::string_view program_text) {
  try {
    const std::string covered =
        fmt::format("{}{}\n{}{}\n{}", version_mark, format_version, manifest_mark,
                    nlohmann::json(manifest).dump(), program_text);
    return covered + checksum_line(covered) + '\n';
  } catch (const nlohmann::json::type_error&) {
    refuse_file(path, "its name, the metadata and the names of tensors must be UTF-8");
  }
}

std::optional<Manifest> unseal(const std::filesystem::path& path, std::string_view text) {
  text = trimmed(text);
  const std::size_t last_line = text.rfind('\n') + 1;
  std::uint64_t version = 0;
  if (text.starts_with(version_mark)) {
    version = checked_version(path, text.substr(version_mark.size()));
  } else if (!text.substr(last_line).starts_with(checksum_mark)) {
    return std::nullopt;
  }
  if (text.substr(last_line) != checksum_line(std::string(text.substr(0, last_line)))) {
    refuse_file(path,
                "it is damaged: it does not end with the checksum of its text (to edit a saved "
                "program, delete its first and last lines)");
  }
  Manifest manifest = read_manifest(path, text);
  manifest.version = version;
  if (manifest.weights_file.find('/') != std::string::npos) {
    refuse_file(path, "it is damaged: its weights are not beside it");
  }
  return manifest;
}

void refuse_file(const std::filesystem::path& path, std::string_view reason) {
  throw ProgramError(fmt::format("{}: error: {}", path.string(), reason));
}

}  // namespace hostjit
