// What the options of a compilation mean for the pipeline.
#pragma once

#include <memory>

#include "hostjit/executable.hpp"
#include "ir/function.hpp"
#include "passes/passes.hpp"

namespace hostjit {

// Throws a `ProgramError` that names the option.
void check_options(const Options& options);

// The compute capability that `options.cuda.architecture` names, as in 90.
int named_architecture(const Options& options);

passes::Target target_of(const Options& options);

// What is compiled, interpreted and saved in the place of `program`.
Program at_precision(const Program& program, const Options& options);

// The function after all the passes that the options leave in.
std::unique_ptr<ir::Function> lower(const ir::Function& function, const Options& options);

}  // namespace hostjit
