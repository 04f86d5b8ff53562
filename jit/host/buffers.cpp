#include "jit/host/buffers.hpp"

#include <set>
#include <unordered_set>

#include "analysis/lifetimes.hpp"
#include "jit/host/external_calls.hpp"

namespace hostjit::jit::host {
namespace {

// The buffers that every call returns, and whose sizes the arguments fix.
ir::Values certain_results(const ir::Function& function) {
  std::set<std::uint32_t> seen;
  ir::Values buffers;
  for (const ir::Value* returned : function.body().terminator().operands) {
    const ir::Value* result = &analysis::without_views(*returned);
    if (result->is(ir::Opcode::alloc) && function.known_at_entry(result->type.bytes()) &&
        seen.insert(result->id).second) {
      buffers.push_back(result);
    }
  }
  return buffers;
}

}  // namespace

void Buffers::reserve() {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const ir::Function& function = emitter_.source();
  std::unordered_set<ir::Size, ir::SizeHash> ends;
  llvm::Value* bytes = emitter_.integer(0);
  for (const ir::Operation& operation : function.operations()) {
    const auto* offset =
        operation.opcode == ir::Opcode::alloc ? operation.find<ir::Size>("offset") : nullptr;
    if (offset == nullptr) {
      continue;
    }
    const ir::Size end =
        *offset + analysis::arena_bytes(operation.result()->type) * operation.integer("copies", 1);
    if (ends.insert(end).second) {
      emitter_.locate(operation.location);
      bytes = emitter_.extreme(true, bytes, emitter_.size(end));
    }
  }
  const ir::Values results = certain_results(function);
  if (ends.empty() && results.empty()) {
    return;
  }
  llvm::Value* result_bytes = nullptr;
  for (const ir::Value* result : results) {
    emitter_.locate(result->producer->location);
    llvm::Value* more = emitter_.size(result->type.bytes());
    result_bytes = result_bytes != nullptr
                       ? emitter_.checked(llvm::Intrinsic::sadd_with_overflow, result_bytes, more)
                       : more;
  }
  llvm::Value* arena = emitter_.call(
      "hostjit_arena", builder.getPtrTy(),
      {emitter_.context(), bytes, result_bytes != nullptr ? result_bytes : emitter_.integer(0)});
  emitter_.fail_if(
      builder.CreateIsNull(arena),
      {Failure::Kind::memory, {}, "out of memory: the call's temporaries need {0} bytes"}, {bytes});
  arena_ = emitter_.keep(arena);
}

void Buffers::alloc(const ir::Operation& operation) {
  const ir::Value& buffer = *operation.result();
  if (const auto* offset = operation.find<ir::Size>("offset")) {
    llvm::Value* first =
        emitter_.builder().CreatePtrAdd(emitter_.kept(arena_), emitter_.size(*offset));
    emitter_.define_tensor(buffer,
                           operation.integer("copies", 1) > 1 ? next_copy(first, operation) : first,
                           emitter_.null());
    return;
  }
  llvm::Value* block =
      new_block(emitter_.size(buffer.type.bytes()), operation.get<bool>("pooled"), operation);
  emitter_.define_tensor(buffer, data_of(block), block);
}

llvm::Value* Buffers::next_copy(llvm::Value* first, const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* bytes = emitter_.size(analysis::arena_bytes(operation.result()->type));
  llvm::Value* counter = emitter_.new_frame_word();
  llvm::Value* turn = builder.CreateLoad(builder.getInt64Ty(), counter);
  llvm::Value* last = builder.CreateICmpEQ(turn, emitter_.integer(operation.integer("copies") - 1));
  builder.CreateStore(
      builder.CreateSelect(last, emitter_.integer(0), builder.CreateAdd(turn, emitter_.integer(1))),
      counter);
  return builder.CreatePtrAdd(first, builder.CreateMul(turn, bytes));
}

llvm::Value* Buffers::new_block(llvm::Value* bytes, bool pooled, const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* block = pooled ? nullptr : result_block(emitter_, operation, bytes);
  if (block == nullptr) {
    block = emitter_.call(pooled ? "hostjit_alloc_pooled" : "hostjit_alloc", builder.getPtrTy(),
                          {emitter_.context(), bytes});
  }
  emitter_.fail_if(builder.CreateIsNull(block),
                   {Failure::Kind::memory, operation.location,
                    "out of memory: %" + operation.result()->name + " needs {0} bytes"},
                   {bytes});
  return block;
}

llvm::Value* Buffers::data_of(llvm::Value* block) {
  return emitter_.builder().CreateLoad(emitter_.builder().getPtrTy(), block);
}

void Buffers::retain(const ir::Operation& operation) {
  const ir::Value& tensor = *operation.operands.front();
  llvm::Value* block = emitter_.block(tensor);
  if (block != emitter_.null()) {
    emitter_.call("hostjit_retain", emitter_.builder().getVoidTy(), {block});
  }
  emitter_.define_tensor(*operation.result(), emitter_.data(tensor), block);
}

void Buffers::release(llvm::Value* block) {
  if (block != emitter_.null()) {
    emitter_.call("hostjit_release", emitter_.builder().getVoidTy(), {emitter_.context(), block});
  }
}

}  // namespace hostjit::jit::host
