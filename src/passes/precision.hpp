// Which weights the option `precision` lowers, and to what.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/quantized.hpp"
#include "passes/passes.hpp"

namespace hostjit::passes {

struct PrecisionRule {
  std::string pattern;           // of names, as for the shell
  std::optional<Format> format;  // none is exact
  std::int64_t group = Quantized::default_group;
};

// Of a text such as "int8" or "int4, lm_head.*=int8/32". Throws `ProgramError`.
std::vector<PrecisionRule> precision_rules(std::string_view text);

// Rewrites the matmuls and lookups by constants into operations over quantised bytes. Unlike a
// pass, it changes the results. A matrix that stays exact is joined here if it is a `concat` of
// constants, and stays 16 bits wide if it is a `cast`, so that only that form is held and saved.
// Null if it changes nothing.
FunctionPtr quantize(const ir::Function& function, std::string_view precision);

// The names of the weights that it could lower, in the order of their first use.
std::vector<std::string> quantizable_weights(const ir::Function& function);

}  // namespace hostjit::passes
