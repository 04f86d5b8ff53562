// The code of the attention kernels. What they compute is tested in tests/cuda.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "jit/gpu/compiled.hpp"

namespace hostjit::testing {
namespace {

TEST_CASE("ptxas takes the attention kernels, and spills nothing" * doctest::skip(!has_ptxas())) {
  struct Case {
    const char* dtype;
    const char* width;
    const char* mask;
    int architecture;
  };
  for (const Case& each : {Case{"f32", "32", "bool", 80},
                           {"bf16", "128", "bf16", 90},
                           {"f16", "E", "bool", 100},
                           {"f64", "128", "f64", 90}}) {
    const std::string parameters = fmt::format(
        "%q: {0}[B, 4, L, {1}], %k: {0}[B, 4, S, {1}], %v: {0}[B, 4, S, {1}], %m: {2}[L, S]",
        each.dtype, each.width, each.mask);
    const GpuCode code =
        compile_kernels(program_of(parameters, "%y = attention(%q, %k, %v, %m, causal=true)"),
                        each.architecture, each.architecture == 80);
    const auto resources = assemble(code.ptx, each.architecture);
    CHECK(resources.size() == 4);
    for (const auto& kernel : resources) {
      INFO(kernel.first, " of ", parameters, ": ", kernel.second.registers, " registers, ",
           kernel.second.shared_bytes, " shared bytes");
      CHECK(kernel.second.spilled_bytes + kernel.second.stack_bytes == 0);
    }
  }
}

TEST_CASE("layers share their attention kernel, unless they differ") {
  const auto count = [](const char* second) {
    const std::string body =
        fmt::format("%a = attention(%q, %k, %v); %y = attention(%a, %v, %k{})", second);
    return compile_kernels(
               program_of("%q: f32[B, 40, 8], %k: f32[B, S, 8], %v: f32[B, S, 8]", body))
        .names.size();
  };
  CHECK(count("") == 1);
  CHECK(count(", causal=true") == 2);
  CHECK(count(", scale=0.5") == 2);
}

}  // namespace
}  // namespace hostjit::testing
