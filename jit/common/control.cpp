#include "jit/common/control.hpp"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>

namespace hostjit::jit {

using llvm::BasicBlock;
using llvm::IRBuilder;
using llvm::Value;

namespace {

// Mild, so that the other side is still compiled as code that matters.
constexpr std::uint32_t likely_weight = 16;

Value* join(IRBuilder<>& builder, Value* first, BasicBlock* first_block, Value* second,
            BasicBlock* second_block) {
  llvm::PHINode* joined = builder.CreatePHI(first->getType(), 2);
  joined->addIncoming(first, first_block);
  joined->addIncoming(second, second_block);
  return joined;
}

Carried next_point(IRBuilder<>& builder, Carried indices, const Carried& extents) {
  Value* carry = builder.getInt64(1);
  for (std::size_t axis = indices.size(); axis-- > 1;) {
    Value* next = builder.CreateAdd(indices[axis], carry);
    Value* wraps = builder.CreateICmpEQ(next, extents[axis]);
    indices[axis] = builder.CreateSelect(wraps, builder.getInt64(0), next);
    carry = builder.CreateZExt(wraps, builder.getInt64Ty());
  }
  indices[0] = builder.CreateAdd(indices[0], carry);
  return indices;
}

}  // namespace

Carried emit_loop(IRBuilder<>& builder, const LoopRange& range, const Carried& initial,
                  llvm::function_ref<Carried(Value*, const Carried&)> body) {
  const auto start = known_integer(range.start);
  const auto stop = known_integer(range.stop);
  if (start && stop && *stop - *start <= range.step) {
    return *stop <= *start ? initial : body(range.start, initial);
  }
  const bool guarded = range.may_be_empty && !(start && stop);
  BasicBlock* before = builder.GetInsertBlock();
  BasicBlock* head = new_block(builder, "loop");
  BasicBlock* after = BasicBlock::Create(builder.getContext(), "after");
  if (guarded) {
    builder.CreateCondBr(builder.CreateICmpSLT(range.start, range.stop), head, after);
  } else {
    builder.CreateBr(head);
  }

  builder.SetInsertPoint(head);
  const auto carry = [&](Value* first) {
    llvm::PHINode* phi = builder.CreatePHI(first->getType(), 2);
    phi->addIncoming(first, before);
    return phi;
  };
  llvm::PHINode* index = carry(range.start);
  Carried carried;
  for (Value* first : initial) {
    carried.push_back(carry(first));
  }
  Carried next = body(index, carried);
  BasicBlock* latch = builder.GetInsertBlock();
  Value* next_index = builder.CreateNSWAdd(index, builder.getInt64(range.step));
  index->addIncoming(next_index, latch);
  // A test for equality lets LLVM drop the counter in favour of an address.
  builder.CreateCondBr(range.step == 1 ? builder.CreateICmpNE(next_index, range.stop)
                                       : builder.CreateICmpSLT(next_index, range.stop),
                       head, after);

  after->insertInto(head->getParent());
  builder.SetInsertPoint(after);
  for (std::size_t position = 0; position < next.size(); ++position) {
    llvm::cast<llvm::PHINode>(carried[position])->addIncoming(next[position], latch);
    if (guarded) {
      next[position] = join(builder, initial[position], before, next[position], latch);
    }
  }
  return next;
}

void emit_loop(IRBuilder<>& builder, const LoopRange& range,
               llvm::function_ref<void(Value*)> body) {
  emit_loop(builder, range, {}, [&](Value* index, const Carried& none) {
    body(index);
    return none;
  });
}

void for_each_point(IRBuilder<>& builder, const Carried& extents, Value* first, Value* end,
                    llvm::function_ref<void(Value*, const Carried&)> body) {
  if (std::ranges::all_of(extents, [](Value* extent) { return known_integer(extent) == 1; })) {
    return body(builder.getInt64(0), Carried(extents.size(), builder.getInt64(0)));
  }
  if (extents.size() == 1) {
    return emit_loop(builder, {first, end}, [&](Value* point) { body(point, {point}); });
  }
  emit_loop(builder, {first, end}, split_index(builder, first, extents),
            [&](Value* point, const Carried& indices) {
              body(point, indices);
              return next_point(builder, indices, extents);
            });
}

Carried values_when(IRBuilder<>& builder, Value* condition, llvm::function_ref<Carried()> body) {
  if (condition == builder.getTrue()) {
    return body();
  }
  BasicBlock* before = builder.GetInsertBlock();
  BasicBlock* then = new_block(builder, "then");
  BasicBlock* after = BasicBlock::Create(builder.getContext(), "after");
  builder.CreateCondBr(condition, then, after);
  builder.SetInsertPoint(then);
  Carried values = body();
  then = builder.GetInsertBlock();
  builder.CreateBr(after);
  after->insertInto(before->getParent());
  builder.SetInsertPoint(after);
  for (Value*& value : values) {
    if (!llvm::isa<llvm::Constant>(value)) {
      llvm::PHINode* joined = builder.CreatePHI(value->getType(), 2);
      joined->addIncoming(llvm::Constant::getNullValue(value->getType()), before);
      joined->addIncoming(value, then);
      value = joined;
    }
  }
  return values;
}

Value* emit_choice(IRBuilder<>& builder, Value* condition, llvm::function_ref<Value*()> likely,
                   llvm::function_ref<Value*()> unlikely) {
  if (const auto known = known_integer(condition)) {
    return *known != 0 ? likely() : unlikely();
  }
  BasicBlock* first_block = new_block(builder, "likely");
  BasicBlock* second_block = new_block(builder, "unlikely");
  BasicBlock* after = BasicBlock::Create(builder.getContext(), "joined");
  builder.CreateCondBr(condition, first_block, second_block,
                       llvm::MDBuilder(builder.getContext()).createBranchWeights(likely_weight, 1));
  const auto emit_side = [&](BasicBlock*& block, llvm::function_ref<Value*()> side) {
    builder.SetInsertPoint(block);
    Value* value = side();
    block = builder.GetInsertBlock();
    builder.CreateBr(after);
    return value;
  };
  Value* first = emit_side(first_block, likely);
  Value* second = emit_side(second_block, unlikely);
  after->insertInto(first_block->getParent());
  builder.SetInsertPoint(after);
  return first == nullptr ? nullptr : join(builder, first, first_block, second, second_block);
}

void emit_prefetch(IRBuilder<>& builder, Value* address) {
  Value* for_reading = builder.getInt32(0);
  Value* locality = builder.getInt32(2);
  Value* as_data = builder.getInt32(1);
  builder.CreateIntrinsic(llvm::Intrinsic::prefetch, {builder.getPtrTy()},
                          {address, for_reading, locality, as_data});
}

BasicBlock* new_block(IRBuilder<>& builder, const char* name) {
  return BasicBlock::Create(builder.getContext(), name, builder.GetInsertBlock()->getParent());
}

std::optional<std::int64_t> known_integer(Value* value) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(value);
  return constant != nullptr ? std::optional(constant->getSExtValue()) : std::nullopt;
}

Value* add_indices(IRBuilder<>& builder, Value* left, Value* right) {
  if (known_integer(left) == 0) {
    return right;
  }
  return known_integer(right) == 0 ? left : builder.CreateAdd(left, right);
}

Value* multiply_indices(IRBuilder<>& builder, Value* left, Value* right) {
  if (known_integer(left) == 0 || known_integer(right) == 1) {
    return left;
  }
  return known_integer(right) == 0 || known_integer(left) == 1 ? right
                                                               : builder.CreateMul(left, right);
}

Value* least_index(IRBuilder<>& builder, Value* left, Value* right) {
  return builder.CreateSelect(builder.CreateICmpSLT(left, right), left, right);
}

Value* divide_up(IRBuilder<>& builder, Value* dividend, Value* divisor) {
  if (known_integer(divisor) == 1) {
    return dividend;
  }
  Value* raised = builder.CreateAdd(dividend, builder.CreateSub(divisor, builder.getInt64(1)));
  return builder.CreateUDiv(raised, divisor);
}

Carried split_index(IRBuilder<>& builder, Value* index, const Carried& extents) {
  const auto is_trivial = [](Value* extent) { return known_integer(extent).value_or(2) <= 1; };
  const auto outermost =
      static_cast<std::size_t>(std::ranges::find_if_not(extents, is_trivial) - extents.begin());
  Carried coordinates(extents.size(), builder.getInt64(0));
  for (std::size_t position = extents.size(); position-- > outermost;) {
    if (position == outermost) {
      coordinates[position] = index;
    } else if (!is_trivial(extents[position])) {
      coordinates[position] = builder.CreateURem(index, extents[position]);
      index = builder.CreateUDiv(index, extents[position]);
    }
  }
  return coordinates;
}

}  // namespace hostjit::jit
