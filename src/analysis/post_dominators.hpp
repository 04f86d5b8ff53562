// The post-dominator tree of a function's operations: every path from an operation to the return
// passes through the end of each of its ancestors.
#pragma once

#include <span>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::analysis {

// An operation's parent is the next one in its block; a block's last operation hangs under the loop
// or branch that holds it.
class PostDominatorTree {
 public:
  explicit PostDominatorTree(const ir::Function& function);

  // Null for the return.
  const ir::Operation* parent(const ir::Operation& operation) const {
    return parents_[operation.id];
  }

  const ir::Operation& lowest_common_ancestor(const ir::Operation& first,
                                              const ir::Operation& second) const;
  const ir::Operation& lowest_common_ancestor(const ir::Operation& first,
                                              std::span<const ir::Operation* const> others) const;

 private:
  std::vector<const ir::Operation*> parents_;
};

}  // namespace hostjit::analysis
