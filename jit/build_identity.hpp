// Tells builds of this library and of LLVM apart, where their version numbers would not.
#pragma once

#include <string>

namespace hostjit::jit {

// Empty if it cannot be told.
const std::string& build_identity();

}  // namespace hostjit::jit
