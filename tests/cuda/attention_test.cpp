// Both attention kernels against the interpreter. Up to 8 queries take one, and more the other.
#include <doctest/doctest.h>

#include "cuda/kernel_trial.hpp"

namespace hostjit::test {
namespace {

Sizes sizes(std::int64_t queries, std::int64_t keys, std::int64_t depth = 8,
            std::int64_t width = 8) {
  return {{'L', queries}, {'S', keys}, {'E', depth}, {'V', width}};
}

// Elements of the i64 mask are 0 to 4.
std::string parameters(const std::string& dtype) {
  return "%q: " + dtype + "[2, L, E], %k: " + dtype + "[2, S, E], %v: " + dtype +
         "[2, S, V], %m: i64[L, S]";
}

TEST_CASE("attention of any sizes, with hidden keys and rows") {
  check_symbolic(
      {parameters("f32"),
       "%kept = gt(%m, 2); %y = attention(%q, %k, %v, %kept, causal=true); return %y",
       {sizes(1, 1), sizes(8, 3, 5, 70), sizes(9, 20, 40, 70), sizes(70, 67), sizes(0, 3),
        sizes(2, 0), sizes(10, 0), sizes(2, 5, 0, 3), sizes(10, 70, 0, 3), sizes(10, 5, 3, 0)}});
  check_symbolic({parameters("f32"),
                  "%y = attention(%q, %k, %v, scale=0.5); return %y",
                  {sizes(1, 300, 40, 33), sizes(12, 131)}});
}

TEST_CASE("attention of every dtype and width, with a mask that adds") {
  const std::pair<std::string, std::int64_t> cases[] = {{"f64", 130}, {"f16", 64}, {"bf16", 24}};
  for (const auto& [dtype, width] : cases) {
    check_static({parameters(dtype),
                  "%c = cast(%m, dtype=" + dtype +
                      "); %b = log(%c); %y = attention(%q, %k, %v, %b); return %y",
                  {sizes(1, 140, 8, width), sizes(9, 70, 8, width)}});
  }
}

TEST_CASE("attention of grouped queries and transposed operands") {
  check_static({"%q: f32[L, 2, 3, E], %k: f32[2, 1, E, S], %v: f32[1, 1, S, V], %m: f32[3, 1, S]",
                "%a = permute(%q, dims=[1, 2, 0, 3]); %b = permute(%k, dims=[0, 1, 3, 2]); "
                "%y = attention(%a, %b, %v, %m); return %y",
                {sizes(1, 19), sizes(10, 19)}});
}

}  // namespace
}  // namespace hostjit::test
