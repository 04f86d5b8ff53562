// The one place that asks the processor what it can do.
#pragma once

#include <cstdint>
#include <string_view>

namespace hostjit::runtime {

// Each has all that the ones before it have. `baseline` is SSE2 or NEON.
enum class Isa : std::uint8_t { baseline, avx2, avx512, avx512vnni, amx };

std::string_view name_of(Isa isa);

Isa processor_isa();
// These belong to no level: AVX-VNNI, and AVX512-BF16.
bool has_avx_vnni();
bool has_bf16_dots();
// That, unless `HOSTJIT_ISA` lowers it. Throws if the variable names no set, or one that the
// processor lacks; so the compiler asks before any code runs.
Isa isa();

}  // namespace hostjit::runtime
