// Programs as files: IR text, with large constants in a safetensors file beside it.
#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <unordered_map>

#include "api/program_access.hpp"
#include "hostjit/error.hpp"
#include "text/parser.hpp"
#include "text/printer.hpp"
#include "text/safetensors.hpp"

namespace hostjit {
namespace {

constexpr std::int64_t most_inline_elements = 16;

[[noreturn]] void fail(const std::filesystem::path& path, std::string_view action) {
  throw ProgramError(fmt::format("{}: error: cannot {} it: {}", path.string(), action,
                                 std::generic_category().message(errno)));
}

}  // namespace

Program load(const std::filesystem::path& path, const std::string& entry) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  // In pieces, since it may be a pipe; and no further than the parser needs to refuse it.
  std::vector<char> piece(std::size_t{1} << 16U);
  while (file && text.size() <= text::max_text_bytes) {
    text.append(piece.data(),
                static_cast<std::size_t>(file.read(piece.data(), std::ssize(piece)).gcount()));
  }
  if (!file && !file.eof()) {
    fail(path, "read");
  }
  return parse(text, {.entry = entry, .file_name = path.string()});
}

void Program::save(const std::filesystem::path& path) const {
  const std::filesystem::path weights_path =
      std::filesystem::path(path).replace_extension(".safetensors");
  if (weights_path == path) {
    throw ProgramError(fmt::format(
        "{}: error: that name is for the weights; give the name of the IR text", path.string()));
  }
  text::NamedTensors tensors;
  std::unordered_map<const ir::Weight*, std::string> names;
  const std::string text =
      text::print(ProgramAccess::body(*this), [&](const ir::Weight& weight) -> text::WeightPlace {
        if (weight.tensor.element_count() <= most_inline_elements) {
          return {};
        }
        const auto [entry, added] = names.try_emplace(&weight, weight.name);
        std::string& name = entry->second;
        // The format keeps "__metadata__" for itself.
        while (added && (name.empty() || name == "__metadata__" ||
                         !tensors.emplace(name, weight.tensor).second)) {
          name = fmt::format("{}.{}", name.empty() ? "constant" : name, names.size());
        }
        return {weights_path.filename().string(), name};
      });
  if (!tensors.empty()) {
    text::write_safetensors(weights_path, tensors);
  }
  std::ofstream file(path, std::ios::binary);
  if (!(file << text).flush()) {
    fail(path, "write");
  }
}

}  // namespace hostjit
