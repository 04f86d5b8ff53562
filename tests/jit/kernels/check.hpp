// Compares a group's kernel with the interpreter, on seeded data that ends at an unreadable page.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "jit/kernels/rig.hpp"

namespace hostjit::testing {

enum class Data : std::uint8_t {
  moderate,  // floats of about unit size, integers in [0, 5)
  nonzero,   // as `awkward`, but with no integer zero
  awkward,   // NaN, infinities, signed zeros, extremes and ties among them
};

struct Trial {
  std::vector<std::map<std::string, std::int64_t>> sizes = {{}};
  Data data = Data::moderate;
  bool exact = false;      // down to the sign of zero
  bool in_place = false;   // also with the first result in the memory of the first parameter
  bool everywhere = true;  // also with symbolic strides, and for other processors
};

Tensor random_tensor(std::mt19937& random, DType dtype, std::span<const std::int64_t> shape,
                     Data data = Data::moderate);

void check_group(const Group& group, const Trial& trial);

}  // namespace hostjit::testing
