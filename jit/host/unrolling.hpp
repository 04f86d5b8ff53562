// In a loop over tiny tensors, a call of a kernel would take longer than its work. There the host
// code computes each element itself, and keeps the temporaries in registers.
#pragma once

#include <map>
#include <optional>

#include "analysis/aliases.hpp"
#include "jit/host/emitter.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::jit::host {

class Unroller {
 public:
  explicit Unroller(Emitter& emitter) : emitter_(emitter) {}

  // Chooses among the operations of a block that is about to be emitted. Whether it took any.
  bool plan(const ir::Block& block);
  bool takes(const ir::Operation& operation) const { return kernels_.contains(&operation); }
  void compute(const ir::Operation& operation);

  // Before any other operation: stores the elements that it, or a later one, may read.
  void settle(const ir::Operation& next);

 private:
  class Evaluation;

  struct Element {
    llvm::Value* value;
    bool is_stored;
  };
  // The place of a tensor in a temporary whose elements may stay in registers.
  struct Place {
    const ir::Value* root;
    std::int64_t offset;
  };
  struct Held {
    const ir::Value* root;
    std::map<std::int64_t, Element> elements;
  };

  std::optional<Place> place_of(const ir::Value& tensor);
  bool is_private(const ir::Value& root);
  llvm::Value* load(const ir::Value& tensor, std::int64_t offset);
  void store(const ir::Value& tensor, std::int64_t offset, llvm::Value* value);
  void write(const ir::Value& tensor, std::int64_t offset, llvm::Value* value);

  Emitter& emitter_;
  std::optional<analysis::Aliases> aliases_;
  std::map<const ir::Operation*, kernel::Kernel> kernels_;
  std::map<const ir::Value*, bool> is_private_;
  std::map<std::uint32_t, Held> held_;  // by the root's id
};

}  // namespace hostjit::jit::host
