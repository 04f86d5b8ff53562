// Compares a small program on the device with the interpreter, on seeded data.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace hostjit::test {

using Sizes = std::map<char, std::int64_t>;

struct KernelTrial {
  // Tensors, whose sizes are integers or capital letters. Those of `i64` hold 0 to 4.
  std::string parameters;
  // Operations with `;` between them, which end with the `return`.
  std::string body;
  std::vector<Sizes> sizes = {{}};
  // Floats include NaN, infinities, signed zeros and ties.
  bool awkward = false;
};

// One compilation for all the sizes.
void check_symbolic(const KernelTrial& trial);
// A compilation for each, with the sizes written out.
void check_static(const KernelTrial& trial);

}  // namespace hostjit::test
