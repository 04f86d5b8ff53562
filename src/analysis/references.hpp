// For the ownership verifier: what each reference in a function may refer to, and which operands
// hand their reference over. A reference is any tensor that is not a view.
#pragma once

#include <cstdint>
#include <limits>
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
    const ir::Value* windows = nullptr;    // an `unfold` that it may be a view of
    // As written, something that it may share its memory with, without a `retain`: by preference
    // something that may never be freed.
    const ir::Value* shared_with = nullptr;
    // The ids of those that it may borrow from and that the text frees.
    std::set<std::uint32_t> lenders;
  };

  References(const ir::Function& function, Deallocs deallocs);

  // The reference that a tensor is, or is a view of.
  const ir::Value& of(const ir::Value& tensor) const { return *references_[tensor.id]; }
  const Facts& facts(const ir::Value& tensor) const { return facts_[slot(of(tensor)).id]; }
  const ir::Value* windows(const ir::Value& tensor) const {
    const ir::Value* own = facts_[tensor.id].windows;
    return own != nullptr ? own : facts(tensor).windows;
  }
  bool has_dealloc(const ir::Value& reference) const { return facts_[reference.id].has_dealloc; }

  // Whether this operand of a loop or a `yield` gives its reference to the value that receives it.
  bool hands_over(const ir::Operation& operation, std::size_t operand) const;

  // The first operation that names the reference, or a view of it, on some path from `after`.
  const ir::Operation* next_mention(const ir::Value& reference, const ir::Operation& after) const;

  // Whether nothing that may share the buffer, without a `retain`, can be named after this.
  bool is_last_of_sharers(const ir::Operation& dealloc) const;

 private:
  // A reference goes to a `retain`, into a loop or out of a block.
  struct Flow {
    const ir::Value* from;
    const ir::Value* to;
    bool retained;
    bool last_mention;
    const ir::Value* windows;  // an `unfold` between the reference and what is passed on
  };

  // The ids of operations between which the references that flows connect are all named.
  struct Extent {
    std::uint32_t first = std::numeric_limits<std::uint32_t>::max();
    std::uint32_t last = 0;
  };

  // All the values that stand for one carried tensor share the facts of the loop's result.
  static const ir::Value& slot(const ir::Value& reference);
  static const ir::Value* receiver(const ir::Operation& operation, std::size_t operand);
  bool is_last_mention(const ir::Operation& operation, std::size_t operand) const;
  void seed();
  std::vector<Flow> find_flows();
  void find_extents(const std::vector<Flow>& flows);
  bool propagate(const Flow& flow);

  const ir::Function& function_;
  Deallocs deallocs_;
  ir::Values references_;
  std::vector<Facts> facts_;
  std::vector<std::vector<std::uint32_t>> mentions_;  // ids of operations
  std::vector<Extent> extents_;
  ir::Values borrowers_;  // for each reference, one that borrows it
};

}  // namespace hostjit::analysis
