// The order of the passes, and running them by name.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "passes/passes.hpp"

namespace hostjit::passes {

// Sees the function after each pass.
using Observer = std::function<void(std::string_view pass, const ir::Function& function)>;

// The passes of a compilation, in order, less `skipped`. Only optimisations can be skipped.
// Skipping "assume-dense-arguments" gives the code for arguments of any strides.
std::vector<std::string> pipeline(std::span<const std::string> skipped = {});

// The passes that can be skipped, each once.
std::vector<std::string> optimisations();

// Verifies the ownership of `function` as written, then runs the named passes.
FunctionPtr run(const ir::Function& function, std::span<const std::string> names,
                const Observer& observe = {}, const Target& target = {});

}  // namespace hostjit::passes
