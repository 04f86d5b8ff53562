// Hashes, which are here because LLVM has them. Each gives 32 hexadecimal digits.
#pragma once

#include <string>
#include <string_view>

namespace hostjit::jit {

// XXH3, which runs at the speed of memory. For finding damage.
std::string checksum(std::string_view bytes);

// BLAKE3, for which nobody can make two inputs agree. For names that stand for their input.
std::string fingerprint(std::string_view bytes);

}  // namespace hostjit::jit
