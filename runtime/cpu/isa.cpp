#include "runtime/cpu/isa.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "hostjit/error.hpp"

namespace hostjit::runtime {
namespace {

constexpr std::array names{"baseline", "avx2", "avx512", "avx512vnni", "amx"};

Isa chosen_isa() {
  const char* wanted = std::getenv("HOSTJIT_ISA");
  if (wanted == nullptr || *wanted == '\0') {
    return processor_isa();
  }
  const auto* found =
      std::ranges::find_if(names, [&](const char* name) { return strcasecmp(name, wanted) == 0; });
  if (found == names.end()) {
    throw Error(
        fmt::format("HOSTJIT_ISA is '{}', but must be one of {}", wanted, fmt::join(names, ", ")));
  }
  const auto named = static_cast<Isa>(found - names.begin());
  if (named > processor_isa()) {
    throw Error(fmt::format("HOSTJIT_ISA asks for {}, but this processor has only {}", *found,
                            name_of(processor_isa())));
  }
  return named;
}

}  // namespace

std::string_view name_of(Isa isa) { return names[static_cast<std::size_t>(isa)]; }

Isa processor_isa() {
#ifdef __x86_64__
#define HAS(feature) (__builtin_cpu_supports(feature) != 0)
  const std::array steps{HAS("avx2") && HAS("fma") && HAS("f16c") && HAS("bmi2"),
                         HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"),
                         HAS("avx512vnni"), HAS("amx-int8") && HAS("amx-bf16")};
#undef HAS
  return static_cast<Isa>(std::ranges::find(steps, false) - steps.begin());
#else
  return Isa::baseline;
#endif
}

#ifdef __x86_64__
bool has_avx_vnni() { return __builtin_cpu_supports("avxvnni") != 0; }
bool has_bf16_dots() { return __builtin_cpu_supports("avx512bf16") != 0; }
#endif

Isa isa() {
  static const Isa chosen = chosen_isa();
  return chosen;
}

}  // namespace hostjit::runtime
