// Stands in for libFuzzer in an ordinary build: runs a target on each file of a folder.
#include <cstdio>
#include <sstream>

#include "inputs.hpp"

int main(int /*count*/, char** arguments) try {
  int inputs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(arguments[1])) {
    std::ostringstream stream;
    stream << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    const std::string bytes = stream.str();
    std::puts(entry.path().c_str());
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    ++inputs;
  }
  return inputs > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
