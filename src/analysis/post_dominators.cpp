#include "analysis/post_dominators.hpp"

namespace hostjit::analysis {

PostDominatorTree::PostDominatorTree(const ir::Function& function) {
  parents_.reserve(function.operations().size());
  for (const ir::Operation& operation : function.operations()) {
    const bool last = &operation == &operation.parent->terminator();
    parents_.push_back(last ? operation.parent->parent : &function.operations()[operation.end_id]);
  }
}

// A block is one path of the tree, so the walk takes a step for each block, not for each operation.
const ir::Operation& PostDominatorTree::lowest_common_ancestor(const ir::Operation& first,
                                                               const ir::Operation& second) const {
  const ir::Operation* left = &first;
  const ir::Operation* right = &second;
  while (left->parent != right->parent) {
    const ir::Operation*& deeper = left->parent->depth > right->parent->depth ? left : right;
    deeper = parent(deeper->parent->terminator());
  }
  return left->id > right->id ? *left : *right;
}

const ir::Operation& PostDominatorTree::lowest_common_ancestor(
    const ir::Operation& first, std::span<const ir::Operation* const> others) const {
  const ir::Operation* ancestor = &first;
  for (const ir::Operation* other : others) {
    ancestor = &lowest_common_ancestor(*ancestor, *other);
  }
  return *ancestor;
}

}  // namespace hostjit::analysis
