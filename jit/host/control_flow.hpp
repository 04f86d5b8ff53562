// Host code for loops, branches and scopes. What passes through one is a list of words: a scalar,
// or a tensor's block, its data, and those of its sizes and strides that are symbols of its own.
#pragma once

#include "jit/host/emitter.hpp"
#include "jit/host/stack.hpp"

namespace hostjit::jit::host {

class ControlFlow {
 public:
  // Emits a block's operations, and the checks of its terminator.
  using EmitBlock = std::function<void(const ir::Block&)>;

  ControlFlow(Emitter& emitter, Stack& stack, EmitBlock emit_block)
      : emitter_(emitter), stack_(stack), emit_block_(std::move(emit_block)) {}

  void branch(const ir::Operation& operation);
  void counted_loop(const ir::Operation& operation);
  // For a `stream_for` whose iterations can overlap.
  void overlapped_loop(const ir::Operation& operation);
  void conditional_loop(const ir::Operation& operation);
  void scope(const ir::Operation& operation);

 private:
  using Span = std::span<const ir::Value* const>;

  llvm::Value* count_trips(const ir::Operation& loop);
  Words words_for(Span receivers, Span values);
  void define(Span receivers, const Words& words);
  // Emits the block, and gives what it yields as words for `receivers`.
  Words run(const ir::Block& block, Span receivers);
  // Jumps to a new block, in which each word is a phi that has its first value.
  Words begin_loop(const Words& initial);
  void repeat(const Words& phis, const Words& next, llvm::BasicBlock* head);

  Emitter& emitter_;
  Stack& stack_;
  EmitBlock emit_block_;
};

}  // namespace hostjit::jit::host
