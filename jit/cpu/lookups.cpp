#include "jit/cpu/lookups.hpp"

#include "jit/common/elements.hpp"

namespace hostjit::jit {
namespace {

using llvm::Value;

// In elements, for a scalar or for each lane.
Value* checked_offset(KernelFrame& frame, const kernel::Lookup& lookup, Value* index) {
  llvm::IRBuilder<>& builder = frame.builder;
  const bool is_vector = index->getType()->isVectorTy();
  const auto alike = [&](ir::Size size) {
    return is_vector ? frame.splat(frame.size(size)) : frame.size(size);
  };
  Value* bound = alike(lookup.bound);
  index = is_vector ? frame.where_active(index, alike(0)) : index;
  if (lookup.wraps) {
    index =
        builder.CreateSelect(builder.CreateIsNeg(index), builder.CreateAdd(index, bound), index);
  }
  Value* is_bad = builder.CreateICmpUGE(index, bound);
  frame.fail_if(is_vector ? builder.CreateOrReduce(is_bad) : is_bad, runtime::index_out_of_range);
  if (const std::int64_t width = lookup.panel_width; width > 0) {
    Value* column = builder.CreateAnd(index, alike(width - 1));
    return builder.CreateAdd(
        builder.CreateMul(builder.CreateSub(index, column), alike(lookup.stride)), column);
  }
  return lookup.stride == 1 ? index : builder.CreateMul(index, alike(lookup.stride));
}

}  // namespace

Value* look_up(KernelFrame& frame, const kernel::Access& access,
               std::span<const kernel::Lookup> lookups, const Carried& indices) {
  llvm::Type* element = memory_type(frame.builder.getContext(), access.tensor->type.dtype);
  Value* address = frame.address(access);
  for (std::size_t position = 0; position < lookups.size(); ++position) {
    if (!indices[position]->getType()->isVectorTy()) {
      Value* offset = checked_offset(frame, lookups[position], indices[position]);
      address = frame.builder.CreateGEP(element, address, offset);
    }
  }
  return address;
}

Value* load_looked_up(KernelFrame& frame, const kernel::Access& access,
                      std::span<const kernel::Lookup> lookups, const Carried& indices) {
  Value* address = look_up(frame, access, lookups, indices);
  Value* offsets = nullptr;
  for (std::size_t position = 0; position < lookups.size(); ++position) {
    if (indices[position]->getType()->isVectorTy()) {
      Value* more = checked_offset(frame, lookups[position], indices[position]);
      offsets = offsets != nullptr ? frame.builder.CreateAdd(offsets, more) : more;
    }
  }
  return offsets != nullptr ? frame.gather(access, address, offsets) : frame.load(access, address);
}

}  // namespace hostjit::jit
