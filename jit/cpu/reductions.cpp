#include "jit/cpu/reductions.hpp"

#include <numeric>

#include "jit/common/elements.hpp"
#include "jit/common/states.hpp"

namespace hostjit::jit {

using kernel::Reduction;
using llvm::Value;

Reducer::Reducer(KernelFrame& frame, const kernel::Node& node)
    : frame_(frame), node_(node), given_(frame.kernel.nodes[node.operands[0]].dtype) {
  const bool widens =
      node.reduction == Reduction::sum && given_ == DType::f32 && frame.schedule.sums_in_f64;
  dtype_ = widens ? DType::f64 : given_;
}

Carried Reducer::start() const {
  Carried state = neutral_state(frame_.builder, node_.reduction, dtype_);
  for (Value*& part : state) {
    part = frame_.schedule.lanes > 1 ? frame_.splat(part) : part;
  }
  return state;
}

Carried Reducer::take(const Carried& state, Carried operands) const {
  if (frame_.schedule.lanes > 1) {
    const Carried neutral = start();
    for (std::size_t part = 0; part < operands.size(); ++part) {
      operands[part] = frame_.splat(operands[part]);
      if (frame_.kernel.rows_are_contiguous) {
        Value* idle = frame_.builder.CreateFPCast(neutral[part], operands[part]->getType());
        operands[part] = frame_.where_active(operands[part], idle);
      }
    }
  }
  operands[0] = emit_cast(frame_.builder, operands[0], given_, dtype_);
  return combine(state, operands);
}

Carried Reducer::fold_lanes(Carried state) const {
  llvm::IRBuilder<>& builder = frame_.builder;
  if (frame_.kernel.rows_are_contiguous && frame_.schedule.lanes > 1) {
    for (auto half = static_cast<int>(frame_.schedule.lanes / 2); half > 0; half /= 2) {
      const auto part_from = [&](int first) {
        llvm::SmallVector<int, 32> lanes(static_cast<std::size_t>(half));
        std::iota(lanes.begin(), lanes.end(), first);
        Carried parts;
        for (Value* whole : state) {
          parts.push_back(half == 1 ? builder.CreateExtractElement(whole, builder.getInt64(first))
                                    : builder.CreateShuffleVector(whole, lanes));
        }
        return parts;
      };
      const Carried low = part_from(0);
      state = combine(low, part_from(half));
    }
  }
  return state;
}

Value* Reducer::finish(const Carried& state) const {
  return emit_cast(frame_.builder, state.back(), state.size() == 1 ? dtype_ : node_.dtype,
                   node_.dtype);
}

Carried Reducer::combine(const Carried& state, const Carried& next) const {
  return combine_states(frame_.builder, node_.reduction, dtype_, state, next);
}

}  // namespace hostjit::jit
