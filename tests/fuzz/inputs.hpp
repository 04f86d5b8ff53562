// What the fuzz targets share. Each must either accept its input or refuse it with an `Error`.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace hostjit::test {

// A folder of this process's own, which goes when it ends.
inline const std::filesystem::path& fuzz_folder() {
  static const struct Folder {
    Folder() { std::filesystem::create_directories(path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("hostjit-fuzz-" + std::to_string(getpid()));
  } folder;
  return folder.path;
}

inline std::filesystem::path fuzz_file(const char* name, std::string_view bytes) {
  std::filesystem::path path = fuzz_folder() / name;
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

// Whether IR text may name a file outside the folder, which a fuzzer has no business opening.
inline bool may_leave_folder(std::string_view text) {
  for (std::size_t at = text.find("file"); at != std::string_view::npos;
       at = text.find("file", at + 1)) {
    const std::size_t open = text.find('"', at);
    const std::size_t next =
        open == std::string_view::npos ? open : text.find_first_of("\"/\\", open + 1);
    if (next != std::string_view::npos &&
        (text[next] != '"' || text.substr(at, open - at).find("//") != std::string_view::npos)) {
      return true;
    }
  }
  return false;
}

}  // namespace hostjit::test
