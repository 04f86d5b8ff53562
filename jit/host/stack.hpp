// Host code for `alloca`, such that no loop grows the stack and no size overruns it.
#pragma once

#include "jit/host/buffers.hpp"
#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

// Whether it is an `alloca`, or a branch that holds one. It must be emitted in the same LLVM
// function as the scope that it belongs to.
bool adds_to_scope(const ir::Operation& operation);

// A static `alloca` is hoisted to the entry block, between `llvm.lifetime.start` and `.end`. Any
// other is made where it stands, with `llvm.stacksave` and `llvm.stackrestore` around its scope, or
// comes from the pool if the stack budget is spent.
class Stack {
 public:
  Stack(Emitter& emitter, Buffers& buffers, AllocaLowering lowering)
      : emitter_(emitter), buffers_(buffers), lowering_(lowering) {}

  // Emits `body`, which is the code of `block`: an iteration, an `alloca_scope` or the function.
  void scope(const ir::Block& block, const std::function<void()>& body);
  void allocate(const ir::Operation& operation);

  // The stack that the hoisted allocas take, when they share slots.
  std::int64_t hoisted_bytes() const;
  // Whether hoisted allocas count on sharing slots, which LLVM does only at full effort.
  bool needs_shared_slots() const;

 private:
  // Exactly one of the two is set.
  struct Storage {
    llvm::AllocaInst* hoisted = nullptr;
    llvm::AllocaInst* heap_block =
        nullptr;  // holds the block that stands in for the stack, or null
  };

  Storage plan(const ir::Value& buffer);
  llvm::Value* used_bytes();
  void set_used_bytes(llvm::Value* bytes);
  llvm::Value* dynamic(const ir::Operation& operation, llvm::Value* heap_block);

  Emitter& emitter_;
  Buffers& buffers_;
  AllocaLowering lowering_;
  std::unordered_map<const ir::Operation*, Storage> storage_;
  // The frame, if the n-th of the hoisted allocas that are live together takes slot n.
  std::vector<std::int64_t> slots_;
  std::size_t live_slots_ = 0;
  std::int64_t unshared_bytes_ = 0;
};

}  // namespace hostjit::jit::host
