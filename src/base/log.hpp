// The library's logger: silent unless HOSTJIT_LOG names a level, such as `debug`.
#pragma once

#include <string_view>

namespace hostjit {

bool debug_log_enabled();
void debug_log(std::string_view message);

}  // namespace hostjit
