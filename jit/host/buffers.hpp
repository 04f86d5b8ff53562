// Host code for `alloc`, `retain` and `dealloc`: the arena, the pool and the allocator.
#pragma once

#include "jit/host/emitter.hpp"

namespace hostjit::jit::host {

class Buffers {
 public:
  explicit Buffers(Emitter& emitter) : emitter_(emitter) {}

  // At entry: sizes the arena and gets it.
  void reserve();
  void alloc(const ir::Operation& operation);
  void retain(const ir::Operation& operation);

  // Fails the call if there is no memory.
  llvm::Value* new_block(llvm::Value* bytes, bool pooled, const ir::Operation& operation);
  llvm::Value* data_of(llvm::Value* block);
  void release(llvm::Value* block);

 private:
  llvm::Value* next_copy(llvm::Value* first, const ir::Operation& operation);

  Emitter& emitter_;
  std::size_t arena_ = 0;
};

}  // namespace hostjit::jit::host
