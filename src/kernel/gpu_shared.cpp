#include "kernel/gpu_shared.hpp"

#include <algorithm>

namespace hostjit::kernel {

SharedPlan plan_shared(std::span<const analysis::Lifetime> lifetimes, analysis::SizeSample bytes) {
  for (std::int64_t& size : bytes) {
    size = (size + shared_alignment - 1) / shared_alignment * shared_alignment;
  }
  const analysis::StackingOrder order =
      analysis::plan_order(lifetimes, std::span(&bytes, 1), analysis::ordinary_step_budget);
  SharedPlan plan{analysis::offsets(lifetimes, bytes, order)};
  for (std::size_t buffer = 0; buffer < bytes.size(); ++buffer) {
    plan.bytes = std::max(plan.bytes, plan.offsets[buffer] + bytes[buffer]);
  }
  return plan;
}

SharedPlan plan_shared(const analysis::SizeSample& bytes) {
  return plan_shared(std::vector<analysis::Lifetime>(bytes.size(), {0, 1}), bytes);
}

}  // namespace hostjit::kernel
