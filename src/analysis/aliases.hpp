// Which tensors may share memory, and what happens to that memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::analysis {

// A *root* is a tensor that is not a view: an argument, a constant, a new buffer, a `retain`, a
// carried value or the result of a region.
class Aliases {
 public:
  explicit Aliases(const ir::Function& function);

  const ir::Value& root(const ir::Value& value) const { return *facts_[value.id].root; }
  // The operations that name the root or a view of it, in the order of the text.
  std::span<const ir::Operation* const> users(const ir::Value& root) const {
    return facts_[root.id].users;
  }
  // The roots that this one is retained as, carried as, or yielded to.
  std::span<const ir::Value* const> successors(const ir::Value& root) const {
    return facts_[root.id].successors;
  }
  // The tensors that a `retain`, a carried value or the result of a region may be.
  std::span<const ir::Value* const> inflows(const ir::Value& root) const {
    return facts_[root.id].inflows;
  }
  // Whether it may be a heap buffer, so that its references are counted.
  bool is_counted(const ir::Value& value) const { return facts_[root(value).id].counted; }

  // Whether no kernel or library touches the root, and it flows nowhere.
  bool is_used_only_by_host(const ir::Value& root) const;

  bool may_overlap(const ir::Value& first, const ir::Value& second) const;
  // These answer for everything that the value may alias.
  bool is_returned(const ir::Value& value) const { return family(value).returned; }
  // Whether anything but its own definition writes, frees or retains it.
  bool is_changed(const ir::Value& value) const { return !family(value).changes.empty(); }
  bool is_changed_between(const ir::Value& value, const ir::Operation& first,
                          const ir::Operation& last) const;
  // Whether the program could tell its memory from other memory with equal contents.
  bool has_identity(const ir::Value& value) const {
    return is_returned(value) || is_changed(value);
  }

 private:
  struct Facts {
    const ir::Value* root = nullptr;
    std::vector<const ir::Operation*> users;
    ir::Values successors;
    ir::Values inflows;
    bool counted = false;
    std::uint32_t family = 0;
  };

  // Tensors that are connected by any flow.
  struct Family {
    bool returned = false;
    std::vector<std::uint32_t> changes;  // ids of operations, in increasing order
  };

  void add_flows(const ir::Operation& operation);
  void find_counted(const ir::Function& function);
  void find_families(const ir::Function& function);
  const Family& family(const ir::Value& value) const {
    return families_[facts_[root(value).id].family];
  }

  std::vector<Facts> facts_;
  std::vector<Family> families_;
};

// The root of one value, for callers that need no other fact.
const ir::Value& without_views(const ir::Value& value);

// The tensors whose elements the operation itself writes.
ir::Values written_tensors(const ir::Operation& operation);

// Those, or the buffer that it makes: what a check or a profile sees of it.
ir::Values observed_tensors(const ir::Operation& operation);

// Calls `visit` for each tensor that a computing or `fused` operation reads from outside itself.
void for_each_read(const ir::Operation& operation,
                   const std::function<void(const ir::Value&)>& visit);

}  // namespace hostjit::analysis
