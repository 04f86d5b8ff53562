#include "jit/host/stack.hpp"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace hostjit::jit::host {
namespace {

// Hoisted allocas take their stack for the whole call, reached or not.
constexpr std::int64_t hoisting_budget = runtime::stack_budget / 2;
// Sharing slots is not worth a slower compilation if it saves less than this.
constexpr std::int64_t negligible_bytes = 4096;
constexpr std::int64_t alloca_alignment = 16;

void collect_allocas(const ir::Block& block, std::vector<const ir::Operation*>& found) {
  for (const ir::Operation* operation : block.operations) {
    if (operation->opcode == ir::Opcode::alloca) {
      found.push_back(operation);
    } else if (operation->opcode == ir::Opcode::if_) {
      std::ranges::for_each(operation->blocks,
                            [&](const ir::Block* branch) { collect_allocas(*branch, found); });
    }
  }
}

}  // namespace

bool adds_to_scope(const ir::Operation& operation) {
  if (operation.opcode != ir::Opcode::if_) {
    return operation.opcode == ir::Opcode::alloca;
  }
  return std::ranges::any_of(operation.blocks, [](const ir::Block* branch) {
    return std::ranges::any_of(branch->operations,
                               [](const ir::Operation* inner) { return adds_to_scope(*inner); });
  });
}

void Stack::scope(const ir::Block& block, const std::function<void()>& body) {
  std::vector<const ir::Operation*> allocas;
  collect_allocas(block, allocas);
  if (allocas.empty()) {
    body();
    return;
  }
  llvm::IRBuilder<>& builder = emitter_.builder();
  const std::size_t outer_slots = live_slots_;
  llvm::Value* saved_stack = nullptr;
  for (const ir::Operation* operation : allocas) {
    const Storage storage = storage_[operation] = plan(*operation->result());
    if (storage.heap_block != nullptr) {
      builder.CreateStore(emitter_.null(), storage.heap_block);
      saved_stack = saved_stack != nullptr ? saved_stack : builder.CreateStackSave();
    }
  }
  llvm::Value* outer_bytes = saved_stack != nullptr ? used_bytes() : nullptr;

  body();

  for (const ir::Operation* operation : allocas) {
    if (const Storage& storage = storage_.at(operation); storage.hoisted != nullptr) {
      builder.CreateLifetimeEnd(storage.hoisted);
    } else {
      buffers_.release(builder.CreateLoad(builder.getPtrTy(), storage.heap_block));
    }
  }
  if (saved_stack != nullptr) {
    builder.CreateStackRestore(saved_stack);
    set_used_bytes(outer_bytes);
  }
  live_slots_ = outer_slots;
}

Stack::Storage Stack::plan(const ir::Value& buffer) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const std::optional<std::int64_t> bytes = buffer.type.bytes().constant();
  if (bytes && *bytes <= hoisting_budget && lowering_ != AllocaLowering::stacksave) {
    const std::int64_t taken = std::max<std::int64_t>(*bytes, 1);
    slots_.resize(std::max(slots_.size(), live_slots_ + 1));
    const std::int64_t growth = std::max<std::int64_t>(taken - slots_[live_slots_], 0);
    if (hoisted_bytes() + growth <= hoisting_budget) {
      slots_[live_slots_++] += growth;
      unshared_bytes_ += taken;
      llvm::AllocaInst* slot = emitter_.entry_alloca(builder.getInt8Ty(), taken);
      slot->setAlignment(llvm::Align(taken >= runtime::buffer_alignment ? runtime::buffer_alignment
                                                                        : alloca_alignment));
      return {.hoisted = slot};
    }
  }
  return {.heap_block = emitter_.entry_alloca(builder.getPtrTy())};
}

std::int64_t Stack::hoisted_bytes() const { return std::reduce(slots_.begin(), slots_.end()); }

bool Stack::needs_shared_slots() const {
  return unshared_bytes_ - hoisted_bytes() >= negligible_bytes;
}

void Stack::allocate(const ir::Operation& operation) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const Storage& storage = storage_.at(&operation);
  llvm::Value* data = storage.hoisted;
  if (data != nullptr) {
    builder.CreateLifetimeStart(data);
  } else {
    data = dynamic(operation, storage.heap_block);
  }
  emitter_.define_tensor(*operation.result(), data, emitter_.null());
}

llvm::Value* Stack::dynamic(const ir::Operation& operation, llvm::Value* heap_block) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::Value* bytes = emitter_.size(operation.result()->type.bytes());
  llvm::Value* used = used_bytes();
  llvm::BasicBlock* on_stack = emitter_.new_block("on_stack");
  llvm::BasicBlock* on_heap = emitter_.new_block("on_heap");
  llvm::BasicBlock* made = emitter_.new_block("made");
  builder.CreateCondBr(builder.CreateICmpSLE(
                           bytes, builder.CreateSub(emitter_.integer(runtime::stack_budget), used)),
                       on_stack, on_heap);

  builder.SetInsertPoint(on_stack);
  llvm::AllocaInst* stack_data = builder.CreateAlloca(builder.getInt8Ty(), bytes);
  stack_data->setAlignment(llvm::Align(alloca_alignment));
  llvm::Value* now_used = builder.CreateAdd(used, bytes);
  set_used_bytes(now_used);
  llvm::Value* peak = emitter_.context_field(offsetof(runtime::Context, stack_peak));
  builder.CreateStore(
      emitter_.extreme(true, builder.CreateLoad(builder.getInt64Ty(), peak), now_used), peak);
  builder.CreateBr(made);

  builder.SetInsertPoint(on_heap);
  llvm::Value* block = buffers_.new_block(bytes, true, operation);
  builder.CreateStore(block, heap_block);
  llvm::Value* heap_data = buffers_.data_of(block);
  on_heap = builder.GetInsertBlock();
  builder.CreateBr(made);

  builder.SetInsertPoint(made);
  llvm::PHINode* data = builder.CreatePHI(builder.getPtrTy(), 2);
  data->addIncoming(stack_data, on_stack);
  data->addIncoming(heap_data, on_heap);
  return data;
}

llvm::Value* Stack::used_bytes() {
  return emitter_.builder().CreateLoad(
      emitter_.builder().getInt64Ty(),
      emitter_.context_field(offsetof(runtime::Context, stack_bytes)));
}

void Stack::set_used_bytes(llvm::Value* bytes) {
  emitter_.builder().CreateStore(bytes,
                                 emitter_.context_field(offsetof(runtime::Context, stack_bytes)));
}

}  // namespace hostjit::jit::host
