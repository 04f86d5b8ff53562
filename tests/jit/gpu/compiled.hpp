// The GPU kernels of a program with no host code around them, and what `ptxas` says of them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace hostjit::testing {

struct GpuCode {
  std::string ptx;
  std::vector<std::string> names;
  std::size_t operations = 0;
};

// `body` is operations with `;` between them, the last of which makes `%y`.
std::string program_of(const std::string& parameters, const std::string& body);
GpuCode compile_kernels(const std::string& program, int architecture = 90, bool dense = true);

struct Resources {
  int registers = 0;
  int shared_bytes = 0;
  int stack_bytes = 0;
  int spilled_bytes = 0;
};

bool has_ptxas();
// By kernel. Throws what `ptxas` printed, if it failed.
std::map<std::string, Resources> assemble(const std::string& ptx, int architecture);

std::int64_t occurrences(const std::string& text, const std::string& part);

}  // namespace hostjit::testing
