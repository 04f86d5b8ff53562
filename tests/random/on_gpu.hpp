// Compares a random program on a GPU, or on the stand-in for one, with the interpreter.
#pragma once

#include <cstdint>
#include <optional>

#include "random/differential.hpp"

namespace hostjit::testing {

// The seed also chooses the options, the stream, and where the arguments lie.
std::optional<Finding> check_seed_on_gpu(std::uint64_t seed, Device device, Tally& tally);

}  // namespace hostjit::testing
