#include "jit/cpu/chunks.hpp"

namespace hostjit::jit {

using llvm::Value;

Chunks::Chunks(KernelFrame& frame)
    : frame_(frame),
      step_(frame.schedule.vector_axis == frame.kernel.kept_count ? frame.schedule.lanes : 1) {
  llvm::IRBuilder<>& builder = frame.builder;
  Value* elements = frame.size(1);
  for (kernel::Axis axis = frame.kernel.kept_count; axis < frame.kernel.extents.size(); ++axis) {
    elements = multiply_indices(builder, elements, frame.extent(axis));
  }
  // As the schedule counts its items.
  count_ = least_index(builder, builder.CreateUDiv(elements, frame.size(frame.schedule.chunk_size)),
                       frame.size(kernel::max_chunks));
  count_ = builder.CreateSelect(builder.CreateIsNull(count_), frame.size(1), count_);
  Value* steps = divide_up(builder, frame.extent(frame.kernel.kept_count), frame.size(step_));
  length_ = multiply_indices(builder, divide_up(builder, steps, count_), frame.size(step_));
}

LoopRange Chunks::range(Value* item) const {
  llvm::IRBuilder<>& builder = frame_.builder;
  Value* start = builder.CreateMul(item, length_);
  Value* stop = least_index(builder, builder.CreateAdd(start, length_),
                            frame_.extent(frame_.kernel.kept_count));
  return {start, stop, step_, true};
}

// The first word of the scratch counts the chunks that are done.
Value* Chunks::place(Value* item, std::size_t part) const {
  llvm::IRBuilder<>& builder = frame_.builder;
  Value* word = builder.CreateAdd(builder.CreateMul(item, builder.getInt64(types_.size())),
                                  builder.getInt64(1 + part));
  return builder.CreateGEP(builder.getInt64Ty(), frame_.scratch(), word);
}

void Chunks::save(Value* item, const Carried& state) {
  for (const Value* part : state) {
    types_.push_back(part->getType());
  }
  for (std::size_t part = 0; part < state.size(); ++part) {
    frame_.builder.CreateStore(state[part], place(item, part));
  }
}

Carried Chunks::load(Value* item) const {
  Carried state;
  for (std::size_t part = 0; part < types_.size(); ++part) {
    state.push_back(frame_.builder.CreateLoad(types_[part], place(item, part)));
  }
  return state;
}

Carried Chunks::combine_if_last(
    llvm::function_ref<Carried(const Carried&, const Carried&)> combine) {
  llvm::IRBuilder<>& builder = frame_.builder;
  Value* own = builder.CreateSub(frame_.end_item(), frame_.first_item());
  Value* done = emit_choice(
      builder, builder.CreateICmpEQ(own, count_), [&] { return own; },
      [&] {
        Value* before =
            builder.CreateAtomicRMW(llvm::AtomicRMWInst::Add, frame_.scratch(), own, llvm::Align(8),
                                    llvm::AtomicOrdering::AcquireRelease);
        return builder.CreateAdd(before, own);
      });
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no bit is set
  constexpr runtime::KernelStatus success{};
  frame_.fail_if(builder.CreateICmpNE(done, count_), success);
  return emit_loop(builder, {frame_.size(1), count_, 1, true}, load(frame_.size(0)),
                   [&](Value* item, const Carried& state) { return combine(state, load(item)); });
}

}  // namespace hostjit::jit
