// What the passes and the engines ask about the operations on ranks.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "hostjit/communicator.hpp"
#include "ir/function.hpp"

namespace hostjit::ir {

// In the order of `Collective::Reduction`.
inline constexpr std::array<std::string_view, 4> reduction_names{"sum", "prod", "max", "min"};

// `overlap-collectives` writes each collective twice: where it starts, and where it is waited for.
enum class Phase : std::uint8_t { whole, start, wait };

bool is_collective(const Operation& operation);
// A collective, `rank` or `world_size`.
bool uses_ranks(const Operation& operation);
// `all_gather` and `reduce_scatter`, whose results have another size along `dim`.
bool deals_parts(const Operation& operation);

// That size, if `size=`, the declared type or the destination gives it.
std::optional<Size> stated_size(const Operation& operation);
Collective::Reduction reduction_of(const Operation& operation);
Phase phase_of(const Operation& operation);

// The dimensions from outermost to innermost as they lie while the collective runs: `dim` comes
// first, so that each rank's part is one run of memory.
std::vector<std::int64_t> travelling_order(const Operation& operation);

}  // namespace hostjit::ir
