#include "files.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "request.hpp"

namespace hostjit::cli {
namespace {

constexpr std::size_t chunk_bytes = 1 << 20;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb"), std::fclose) {
  if (!file_) {
    refuse("cannot read it: " + last_error());
  }
}

std::string InputFile::read(std::size_t bytes) {
  std::string data;
  while (data.size() < bytes && std::feof(file_.get()) == 0) {
    const std::size_t start = data.size();
    const std::size_t wanted = std::min(bytes - start, chunk_bytes);
    data.resize(start + wanted);
    data.resize(start + std::fread(&data[start], 1, wanted, file_.get()));
    if (std::ferror(file_.get()) != 0) {
      refuse("cannot read it: " + last_error());
    }
  }
  return data;
}

void InputFile::refuse(const std::string& message) const { throw InputError(path_, message); }

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  const auto write = [file](std::string_view part) {
    return part.empty() || std::fwrite(part.data(), 1, part.size(), file) == part.size();
  };
  const bool written = file != nullptr && std::ranges::all_of(parts, write);
  const bool closed = file != nullptr && std::fclose(file) == 0;
  if (!written || !closed) {
    throw InputError(path, "cannot write it: " + last_error());
  }
}

}  // namespace hostjit::cli
