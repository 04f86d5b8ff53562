// The math functions as PTX. Their error bounds are tested in tests/jit/kernels, on the same code.
#include <doctest/doctest.h>

#include "cuda/kernel_trial.hpp"

namespace hostjit::test {
namespace {

TEST_CASE("math functions, of moderate and of huge operands") {
  std::string body = "%h = mul(%x, 1e30); ";
  std::string results;
  int count = 0;
  for (const char* call :
       {"exp(%x)",      "expm1(%x)",   "log(%h)",          "log1p(%x)",     "tanh(%x)",
        "erf(%x)",      "sigmoid(%x)", "gelu(%x)",         "sin(%x)",       "cos(%x)",
        "sin(%h)",      "cos(%h)",     "pow(%x, %z)",      "atan2(%x, %z)", "fmod(%x, %z)",
        "fmod(%h, %z)", "rem(%h, %z)", "floordiv(%x, %z)", "floor(%x)",     "ceil(%x)",
        "round(%x)",    "trunc(%x)"}) {
    const std::string name = "%y" + std::to_string(count++);
    body += name + " = " + call + "; ";
    results += (results.empty() ? "return " : ", ") + name;
  }
  for (const char* parameters : {"%x: f32[M, N], %z: f32[M, N]", "%x: f64[M, N], %z: f64[M, N]"}) {
    check_static({parameters, body + results, {{{'M', 41}, {'N', 5}}}, true});
  }
}

}  // namespace
}  // namespace hostjit::test
