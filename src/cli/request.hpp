// What the user asked for on the command line, and how it is refused.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hostjit/error.hpp"
#include "hostjit/executable.hpp"

namespace hostjit::cli {

enum class Emit : std::uint8_t { ir, llvm, assembly, ptx };

struct Request {
  std::string file;
  std::string entry;
  Options options;
  std::string output;

  std::map<std::string, std::string> inputs;  // by parameter, without the `%`
  std::map<std::string, std::int64_t> dims;
  std::uint32_t seed = 0;

  std::optional<std::vector<std::string>> passes;
  Emit emit = Emit::ir;

  double seconds = 1;
  std::optional<std::int64_t> calls;
  bool json = false;
};

// A fault in a file or a value that the user gave. `place` is the file that it concerns.
class InputError : public Error {
 public:
  InputError(const std::string& place, const std::string& message)
      : Error(place + ": error: " + message) {}
};

}  // namespace hostjit::cli
