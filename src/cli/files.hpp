// Reading and writing files, where every failure is an `InputError` that names the file.
#pragma once

#include <cstdio>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

namespace hostjit::cli {

class InputFile {
 public:
  explicit InputFile(std::string path);

  // Fewer bytes only at the end of the file. Memory grows with what is really there.
  std::string read(std::size_t bytes);

  [[noreturn]] void refuse(const std::string& message) const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace hostjit::cli
