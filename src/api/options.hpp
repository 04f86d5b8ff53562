// What the options of a compilation mean for the pipeline.
#pragma once

#include <memory>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"

namespace hostjit {

// Throws a `ProgramError` that names the option.
void check_options(const Options& options);

// The function after all the passes that the options leave in.
std::unique_ptr<ir::Function> lower(const ir::Function& function, const Options& options);

}  // namespace hostjit
