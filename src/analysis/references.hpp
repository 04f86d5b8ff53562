// For the ownership verifier: what each reference in a function may refer to, and which operands
// hand their reference over. A reference is any tensor that is not a view.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "analysis/ownership.hpp"
#include "ir/function.hpp"

namespace hostjit::analysis {

class References {
 public:
  struct Facts {
    bool heap = false;  // it may be a buffer that has to be freed
    bool has_dealloc = false;
    const ir::Value* read_only = nullptr;  // an argument or a constant that it may be
    const ir::Value* stack = nullptr;      // the shortest-lived `alloca` that it may be
    // As written, something that it may share its memory with, without a `retain`.
    const ir::Value* shared_with = nullptr;
    // The ids of those that it may borrow from and that the text frees.
    std::set<std::uint32_t> lenders;
  };

  References(const ir::Function& function, Deallocs deallocs);

  // The reference that a tensor is, or is a view of.
  const ir::Value& of(const ir::Value& tensor) const { return *references_[tensor.id]; }
  const Facts& facts(const ir::Value& tensor) const { return facts_[slot(of(tensor)).id]; }
  bool has_dealloc(const ir::Value& reference) const { return facts_[reference.id].has_dealloc; }

  // Whether this operand of a loop or a `yield` gives its reference to the value that receives it.
  bool hands_over(const ir::Operation& operation, std::size_t operand) const;

 private:
  // All the values that stand for one carried tensor share the facts of the loop's result.
  static const ir::Value& slot(const ir::Value& reference);
  static const ir::Value* receiver(const ir::Operation& operation, std::size_t operand);
  bool is_last_mention(const ir::Operation& operation, std::size_t operand) const;
  void seed(const ir::Function& function);
  bool propagate(const ir::Operation& operation, std::size_t operand);

  Deallocs deallocs_;
  ir::Values references_;
  std::vector<Facts> facts_;
  std::vector<std::vector<std::uint32_t>> mentions_;  // ids of operations
  ir::Values borrowers_;                              // for each reference, one that borrows it
};

}  // namespace hostjit::analysis
