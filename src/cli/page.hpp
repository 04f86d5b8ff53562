// The page that `hostjit explain` writes: one HTML file that fetches nothing.
#pragma once

#include <string>

#include "hostjit/inspect.hpp"

namespace hostjit::cli {

std::string explanation_page(const Explanation& explanation, const std::string& file_name);

}  // namespace hostjit::cli
