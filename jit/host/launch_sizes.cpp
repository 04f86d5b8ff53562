#include "jit/host/launch_sizes.hpp"

#include <algorithm>
#include <limits>

namespace hostjit::jit::host {

using Kind = ir::Size::Kind;

bool LaunchSizes::is_early(ir::Size size) const { return emitter_.source().known_at_entry(size); }

llvm::Value* LaunchSizes::size(ir::Size size) {
  return is_early(size) ? emitter_.kept(early(size)) : emitter_.size(size);
}

llvm::Value* LaunchSizes::all_at_most(std::span<const std::pair<ir::Size, ir::Size>> pairs) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  std::vector<std::size_t> handles;
  Words late;
  for (const auto& [left, right] : pairs) {
    if (is_early(left) && is_early(right)) {
      handles.insert(handles.end(), {early(left), early(right)});
    } else {
      llvm::Value* first = size(left);
      late.push_back(builder.CreateICmpSLE(first, size(right)));
    }
  }
  if (!conditions_.contains(handles)) {
    emitter_.at_entry([&] {
      llvm::Value* all = builder.getTrue();
      for (std::size_t at = 0; at < handles.size(); at += 2) {
        all = builder.CreateAnd(
            builder.CreateICmpSLE(emitter_.kept(handles[at]), emitter_.kept(handles[at + 1])), all);
      }
      conditions_[handles] = emitter_.keep(all);
    });
  }
  late.push_back(emitter_.kept(conditions_[handles]));
  return builder.CreateAnd(late);
}

std::size_t LaunchSizes::early(ir::Size size) {
  if (const auto found = sizes_.find(size); found != sizes_.end()) {
    return found->second;
  }
  const bool is_leaf = size.is_constant() || size.kind() == Kind::symbol;
  std::vector<std::size_t> operands;
  if (!is_leaf) {
    std::ranges::transform(size.operands(), std::back_inserter(operands),
                           [&](ir::Size each) { return early(each); });
  }
  emitter_.at_entry([&] {
    llvm::Value* value = is_leaf ? emitter_.size(size) : emitter_.kept(operands.front());
    for (std::size_t at = 1; at < operands.size(); ++at) {
      value = combine(size.kind(), value, emitter_.kept(operands[at]));
    }
    sizes_[size] = emitter_.keep(value);
  });
  return sizes_[size];
}

llvm::Value* LaunchSizes::combine(Kind kind, llvm::Value* left, llvm::Value* right) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  if (kind == Kind::floor_div) {
    return emitter_.floor_divide(left, emitter_.extreme(true, right, emitter_.integer(1)));
  }
  if (kind == Kind::min || kind == Kind::max) {
    return emitter_.extreme(kind == Kind::max, left, right);
  }
  llvm::Value* pair = builder.CreateBinaryIntrinsic(
      kind == Kind::sum ? llvm::Intrinsic::sadd_with_overflow : llvm::Intrinsic::smul_with_overflow,
      left, right);
  return builder.CreateSelect(builder.CreateExtractValue(pair, 1),
                              emitter_.integer(std::numeric_limits<std::int64_t>::max()),
                              builder.CreateExtractValue(pair, 0));
}

}  // namespace hostjit::jit::host
