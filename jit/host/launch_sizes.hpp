// The arithmetic of grids and of the choice among kernels. What the arguments alone decide is
// computed once, at entry, so that a launch is little more than its stores and its call.
#pragma once

#include <map>
#include <unordered_map>

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

class LaunchSizes {
 public:
  explicit LaunchSizes(Emitter& emitter) : emitter_(emitter) {}

  llvm::Value* size(ir::Size size);
  // An `i1`: whether in each pair the first is at most the second.
  llvm::Value* all_at_most(std::span<const std::pair<ir::Size, ir::Size>> pairs);

 private:
  bool is_early(ir::Size size) const;
  // The handle of a value of the entry point. It is computed whether or not the call comes to need
  // it, and so cannot fail: it saturates, and takes a divisor as at least one.
  std::size_t early(ir::Size size);
  llvm::Value* combine(ir::Size::Kind kind, llvm::Value* left, llvm::Value* right);

  Emitter& emitter_;
  std::unordered_map<ir::Size, std::size_t, ir::SizeHash> sizes_;
  std::map<std::vector<std::size_t>, std::size_t> conditions_;  // by the handles of their sizes
};

}  // namespace hostjit::jit::host
