#include "jit/gpu/thread.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>

#include "kernel/gpu_schedule.hpp"
#include "kernel/gpu_shared.hpp"

namespace hostjit::jit::gpu {

using llvm::BasicBlock;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

namespace {

constexpr std::uint32_t all_lanes = 0xFFFFFFFF;

llvm::GlobalVariable* new_shared_array(llvm::Module& module, std::int64_t bytes,
                                       const llvm::Twine& name) {
  auto* type = llvm::ArrayType::get(llvm::Type::getInt8Ty(module.getContext()),
                                    static_cast<std::uint64_t>(bytes));
  auto* array = new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::InternalLinkage,
                                         llvm::UndefValue::get(type), name, nullptr,
                                         llvm::GlobalValue::NotThreadLocal, shared_space);
  array->setAlignment(llvm::Align(kernel::shared_alignment));
  return array;
}

}  // namespace

Thread::Thread(llvm::Module& module, const std::string& name, const Options& options)
    : builder(module.getContext()), options_(options) {
  std::vector<llvm::Type*> parameters{llvm::ArrayType::get(builder.getInt64Ty(), options.words)};
  if (options.is_link) {
    parameters.assign(2, builder.getInt32Ty());
    parameters.resize(2 + options.words, builder.getInt64Ty());
  }
  function_ =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), parameters, false),
                             llvm::Function::ExternalLinkage, name, module);
  function_->setDoesNotThrow();
  function_->setConvergent();
  if (!options.is_link) {
    function_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function_->addFnAttr("nvvm.maxntid", std::to_string(options.threads));
    // Without this, the assembler may spill a few registers to fit one more block.
    function_->addFnAttr("nvvm.minctasm", "1");
  }
  builder.SetInsertPoint(BasicBlock::Create(module.getContext(), "entry", function_));
  for (unsigned position = 0; position < options.words; ++position) {
    words_.push_back(options.is_link ? function_->getArg(2 + position)
                                     : builder.CreateExtractValue(function_->getArg(0), position));
  }
  if (options.may_fail) {
    status_ = variable(builder.getInt32Ty());
    builder.CreateStore(builder.getInt32(0), status_);
  }
}

void Thread::finish() {
  if (status_ != nullptr) {
    report_failure();
  }
  builder.CreateRetVoid();
  if (shared_ != nullptr) {
    size_shared_memory();
  }
}

void Thread::report_failure() {
  Value* status = read(status_);
  when(builder.CreateIsNotNull(status), [&] {
    Value* code = builder.CreateTrunc(words_.back(), builder.getInt32Ty());
    builder.CreateAtomicCmpXchg(address(words_.size() - 2), builder.getInt32(0),
                                builder.CreateAdd(code, status), llvm::Align(4),
                                llvm::AtomicOrdering::Monotonic, llvm::AtomicOrdering::Monotonic,
                                device_scope());
  });
}

void Thread::size_shared_memory() {
  shared_->replaceAllUsesWith(new_shared_array(*function_->getParent(),
                                               std::max<std::int64_t>(shared_bytes_, 1),
                                               function_->getName() + "_shared"));
  shared_->eraseFromParent();
}

Value* Thread::address(std::size_t position) {
  return builder.CreateIntToPtr(word(position), builder.getPtrTy(global_space));
}

Value* Thread::index(std::int64_t value) {
  return to_index(builder.getInt64(static_cast<std::uint64_t>(value)));
}

Value* Thread::to_index(Value* value) {
  return builder.CreateZExtOrTrunc(value, builder.getIntNTy(options_.wide ? 64 : 32));
}

Value* Thread::to_word(Value* index) { return builder.CreateZExt(index, builder.getInt64Ty()); }

Value* Thread::divide_up(Value* dividend, Value* divisor) {
  return builder.CreateUDiv(builder.CreateAdd(dividend, builder.CreateSub(divisor, index(1))),
                            divisor);
}

// LLVM gives a 64-bit division a 32-bit path, for operands that turn out to fit.
Carried Thread::split(Value* index, const Carried& extents) {
  Carried coordinates(extents.size(), this->index(0));
  for (std::size_t axis = extents.size(); axis-- > 1;) {
    if (known_integer(extents[axis]).value_or(2) > 1) {
      Value* quotient = builder.CreateUDiv(index, extents[axis]);
      coordinates[axis] = builder.CreateSub(index, builder.CreateMul(quotient, extents[axis]));
      index = quotient;
    }
  }
  if (!extents.empty()) {
    coordinates.front() = index;
  }
  return coordinates;
}

Value* Thread::special_register(Intrinsic::ID name) {
  return to_index(builder.CreateIntrinsic(name, {}));
}

Value* Thread::thread_index() { return special_register(Intrinsic::nvvm_read_ptx_sreg_tid_x); }
Value* Thread::block_size() { return special_register(Intrinsic::nvvm_read_ptx_sreg_ntid_x); }

Value* Thread::block_index() {
  return is_link() ? to_index(function_->getArg(0))
                   : special_register(Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
}

Value* Thread::grid_size() {
  return is_link() ? to_index(function_->getArg(1))
                   : special_register(Intrinsic::nvvm_read_ptx_sreg_nctaid_x);
}

void Thread::for_each_block(Value* count, llvm::function_ref<void(Value*)> body) {
  if (options_.wide) {
    loop(block_index(), count, grid_size(), body);
  } else {
    body(block_index());
  }
}

llvm::AllocaInst* Thread::variable(llvm::Type* type) {
  BasicBlock& entry = function_->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

Value* Thread::read(llvm::AllocaInst* variable) {
  return builder.CreateLoad(variable->getAllocatedType(), variable);
}

void Thread::when(Value* condition, llvm::function_ref<void()> body) {
  if (known_integer(condition) != 0) {
    values_when(condition, [&] {
      body();
      return Carried();
    });
  }
}

Carried Thread::values_when(Value* condition, llvm::function_ref<Carried()> body) {
  return jit::values_when(builder, condition, body);
}

void Thread::loop(Value* start, Value* stop, Value* step, llvm::function_ref<void(Value*)> body) {
  when(builder.CreateICmpULT(start, stop), [&] {
    BasicBlock* before = builder.GetInsertBlock();
    BasicBlock* head = new_block(builder, "loop");
    builder.CreateBr(head);
    builder.SetInsertPoint(head);
    llvm::PHINode* index = builder.CreatePHI(start->getType(), 2);
    index->addIncoming(start, before);
    ++open_loops_;
    body(index);
    --open_loops_;
    Value* next = builder.CreateNUWAdd(index, step);
    index->addIncoming(next, builder.GetInsertBlock());
    BasicBlock* after = new_block(builder, "looped");
    llvm::BranchInst* latch = builder.CreateCondBr(builder.CreateICmpULT(next, stop), head, after);
    // Schedules unroll as far as the registers allow. This keeps the assembler from going on.
    llvm::LLVMContext& context = builder.getContext();
    llvm::MDNode* hints = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(
                               context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
    hints->replaceOperandWith(0, hints);
    latch->setMetadata(llvm::LLVMContext::MD_loop, hints);
    builder.SetInsertPoint(after);
  });
}

void Thread::barrier(Scope scope) {
  if (scope == Scope::warp) {
    builder.CreateIntrinsic(Intrinsic::nvvm_bar_warp_sync, {builder.getInt32(all_lanes)});
  } else {
    builder.CreateIntrinsic(Intrinsic::nvvm_barrier_cta_sync_aligned_all, {builder.getInt32(0)});
  }
}

Value* Thread::shuffle(Shuffle kind, Value* value, Value* operand) {
  constexpr std::array names{Intrinsic::nvvm_shfl_sync_bfly_i32, Intrinsic::nvvm_shfl_sync_up_i32,
                             Intrinsic::nvvm_shfl_sync_idx_i32};
  // The furthest lane that may be read, in the direction of the shuffle.
  Value* bound = builder.getInt32(kind == Shuffle::up ? 0 : kernel::warp_size - 1);
  llvm::Type* piece = builder.getInt32Ty();
  llvm::Type* whole = builder.getIntNTy(value->getType()->getScalarSizeInBits());
  const auto move = [&](Value* bits) {
    Value* moved = builder.CreateIntrinsic(
        names.at(static_cast<std::size_t>(kind)),
        {builder.getInt32(all_lanes), builder.CreateZExtOrTrunc(bits, piece),
         builder.CreateTrunc(operand, piece), bound});
    return builder.CreateZExtOrTrunc(moved, whole);
  };
  Value* bits = builder.CreateBitCast(value, whole);
  Value* result = move(bits);
  if (whole->isIntegerTy(64)) {
    result = builder.CreateOr(result, builder.CreateShl(move(builder.CreateLShr(bits, 32)), 32));
  }
  return builder.CreateBitCast(result, value->getType());
}

Value* Thread::claim_shared(std::int64_t bytes, Scope scope) {
  if (shared_ != nullptr || open_loops_ > 0) {
    barrier(scope);
  }
  if (shared_ == nullptr) {
    shared_ = new_shared_array(*function_->getParent(), kernel::max_shared_bytes, "unsized");
  }
  shared_bytes_ = std::max(shared_bytes_, bytes);
  return shared_;
}

llvm::SyncScope::ID Thread::device_scope() const {
  return builder.getContext().getOrInsertSyncScopeID("device");
}

void Thread::fail_if(Value* condition, runtime::KernelStatus status) {
  Value* code = builder.getInt32(static_cast<std::uint32_t>(status));
  builder.CreateStore(builder.CreateSelect(condition, code, read(status_)), status_);
}

}  // namespace hostjit::jit::gpu
