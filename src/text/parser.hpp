// Reads IR text. Faults are `ProgramError`s that show their place.
#pragma once

#include <memory>
#include <string_view>

#include "hostjit/program.hpp"
#include "ir/function.hpp"
#include "text/weights.hpp"

namespace hostjit::text {

inline constexpr std::size_t max_text_bytes = std::size_t{256} << 20U;

// Checks every function in the text, and returns the entry. Files in `opened` are not read again.
// Text that `is_printed` is no slip of anyone's hand, so a `1/B` in it is meant to round down.
std::unique_ptr<ir::Function> parse(std::string_view text, const ParseOptions& options = {},
                                    const WeightFiles& opened = {}, bool is_printed = false);

}  // namespace hostjit::text
