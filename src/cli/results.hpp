// The folder of `run --output`.
#pragma once

#include <span>

#include "request.hpp"

namespace hostjit::cli {

// Writes one rank's results, and removes those of an earlier run that they do not replace.
void write_results(const Request& request, std::span<const Datum> results, int rank, int ranks);

}  // namespace hostjit::cli
