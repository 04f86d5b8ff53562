// Values and amounts as people read them.
#pragma once

#include <cstdint>
#include <string>

#include "hostjit/tensor.hpp"

namespace hostjit::cli {

// The type and the values. Of a large tensor, only the corners and some statistics.
std::string datum_text(const Datum& datum);

// "1.5 KiB"
std::string bytes_text(std::int64_t bytes);

// "1.5 ms"
std::string seconds_text(double seconds);

}  // namespace hostjit::cli
