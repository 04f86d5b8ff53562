#include "jit/gpu/accumulator.hpp"

#include "jit/common/elements.hpp"
#include "jit/common/states.hpp"

namespace hostjit::jit::gpu {

using kernel::Reduction;

Accumulator::Accumulator(Thread& thread, Reduction reduction, DType dtype)
    : thread_(&thread), reduction_(reduction), dtype_(dtype) {
  for (const DType each : dtypes()) {
    variables_.push_back(thread.variable(register_type(thread.builder.getContext(), each)));
  }
  set(neutral());
}

std::vector<DType> Accumulator::dtypes() const {
  return reduction_ == Reduction::argmax ? std::vector{dtype_, DType::i64} : std::vector{dtype_};
}

Carried Accumulator::neutral() const { return neutral_state(thread_->builder, reduction_, dtype_); }

Carried Accumulator::get() const {
  Carried state;
  for (llvm::AllocaInst* variable : variables_) {
    state.push_back(thread_->read(variable));
  }
  return state;
}

void Accumulator::set(const Carried& state) const {
  for (std::size_t part = 0; part < variables_.size(); ++part) {
    thread_->builder.CreateStore(state[part], variables_[part]);
  }
}

void Accumulator::take(const Carried& state) const {
  const auto apply = [&](llvm::Intrinsic::ID name) {
    set({thread_->builder.CreateBinaryIntrinsic(name, get().front(), state.front())});
  };
  // Unlike a comparison and a choice, these tell the zeros apart, and are one instruction.
  if (is_float(dtype_) && reduction_ == Reduction::max) {
    apply(llvm::Intrinsic::maximum);
  } else if (is_float(dtype_) && reduction_ == Reduction::min) {
    apply(llvm::Intrinsic::minimum);
  } else if (is_float(dtype_) && reduction_ == Reduction::max_of_numbers) {
    apply(llvm::Intrinsic::maxnum);
  } else {
    set(combine_states(thread_->builder, reduction_, dtype_, get(), state));
  }
}

}  // namespace hostjit::jit::gpu
