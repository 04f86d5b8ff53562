// Attention with the vectors that every processor has.
#include "runtime/cpu/attention/attend.hpp"

namespace hostjit::runtime::attention {
namespace {

struct Baseline {
  static constexpr int vector_bytes = 16;
};

}  // namespace

void attend_with_baseline(const Head& head) { attend<Baseline>(head); }

}  // namespace hostjit::runtime::attention
