// The constants of Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), which `random_bits` is.
#pragma once

#include <array>
#include <cstdint>

namespace hostjit::philox {

inline constexpr int rounds = 10;
inline constexpr std::array<std::uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
// What each half of the key gains after a round.
inline constexpr std::array<std::uint32_t, 2> bumps{0x9E3779B9, 0xBB67AE85};

}  // namespace hostjit::philox
