#include "jit/cpu/frame.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "jit/common/control.hpp"
#include "jit/common/elements.hpp"

namespace hostjit::jit {

using kernel::Access;
using kernel::Axis;
using llvm::Value;

namespace {

// Arguments need not be aligned, even to their elements.
constexpr llvm::Align any_alignment;

constexpr std::int64_t max_inserted_lanes = 8;

}  // namespace

KernelFrame::KernelFrame(llvm::Function& function, const kernel::Kernel& kernel,
                         const kernel::CpuSchedule& schedule, const kernel::Signature& signature,
                         const kernel::CpuTarget& target)
    : kernel(kernel),
      schedule(schedule),
      target(target),
      builder(llvm::BasicBlock::Create(function.getContext(), "entry", &function)),
      function_(function),
      signature_(signature),
      words_(signature.arguments().size()),
      bindings_(kernel.extents.size()) {
  llvm::BasicBlock* idle = new_block(builder, "idle");
  llvm::BasicBlock* work = new_block(builder, "work");
  builder.CreateCondBr(builder.CreateICmpSLT(first_item(), end_item()), work, idle);
  builder.SetInsertPoint(idle);
  builder.CreateRet(builder.getInt32(0));
  builder.SetInsertPoint(work);
}

void KernelFrame::move_to_end_of(llvm::BasicBlock* block) {
  if (llvm::Instruction* terminator = block->getTerminator()) {
    builder.SetInsertPoint(terminator);
  } else {
    builder.SetInsertPoint(block);
  }
}

Value* KernelFrame::word(const kernel::Argument& argument, llvm::Type* type) {
  const std::size_t slot = signature_.slot(argument);
  const llvm::IRBuilderBase::InsertPointGuard guard(builder);
  move_to_end_of(&function_.getEntryBlock());
  Value*& loaded = words_.at(slot);
  if (loaded == nullptr) {
    loaded = builder.CreateLoad(
        type, builder.CreateConstGEP1_64(builder.getInt64Ty(), function_.getArg(0), slot));
  }
  return loaded;
}

Value* KernelFrame::size(ir::Size size) {
  const std::optional<std::int64_t> constant = size.constant();
  return constant ? builder.getInt64(static_cast<std::uint64_t>(*constant))
                  : word(size, builder.getInt64Ty());
}

Carried KernelFrame::first_extents(std::size_t count) {
  Carried extents;
  for (Axis axis = 0; axis < count; ++axis) {
    extents.push_back(extent(axis));
  }
  return extents;
}

Value* KernelFrame::scratch() {
  return builder.CreateConstGEP1_64(builder.getInt64Ty(), function_.getArg(0), words_.size());
}

Value* KernelFrame::stack_buffer(std::int64_t bytes) {
  const llvm::IRBuilderBase::InsertPointGuard guard(builder);
  move_to_end_of(&function_.getEntryBlock());
  llvm::AllocaInst* buffer = builder.CreateAlloca(
      llvm::ArrayType::get(builder.getInt8Ty(), static_cast<std::uint64_t>(bytes)));
  buffer->setAlignment(llvm::Align(static_cast<std::uint64_t>(target.vector_bytes)));
  return buffer;
}

void KernelFrame::bind(Axis axis, Value* index) {
  bindings_[axis] = {index, builder.GetInsertBlock(), ++bindings_made_};
  if (axis == schedule.vector_axis) {
    Value* lanes = size(schedule.lanes);
    active_lanes_ = schedule.has_tail
                        ? least_index(builder, builder.CreateSub(extent(axis), index), lanes)
                        : lanes;
  }
}

bool KernelFrame::is_vector(kernel::AxisSet axes) const {
  return schedule.lanes > 1 && kernel::contains(axes, schedule.vector_axis);
}

llvm::Type* KernelFrame::vector_of(llvm::Type* element) const {
  return llvm::FixedVectorType::get(element, static_cast<unsigned>(schedule.lanes));
}

Value* KernelFrame::splat(Value* value) {
  return value->getType()->isVectorTy()
             ? value
             : builder.CreateVectorSplat(static_cast<unsigned>(schedule.lanes), value);
}

Value* KernelFrame::lane_numbers(llvm::Type* integer) const {
  llvm::SmallVector<llvm::Constant*, 32> numbers;
  for (std::int64_t lane = 0; lane < schedule.lanes; ++lane) {
    numbers.push_back(llvm::ConstantInt::getSigned(integer, lane));
  }
  return llvm::ConstantVector::get(numbers);
}

// Made where it is used, and as wide as the elements: a mask that crosses blocks or changes its
// width is packed and unpacked on the way.
Value* KernelFrame::mask(llvm::Type* element) {
  llvm::Type* integer = builder.getIntNTy(std::max(8U, element->getScalarSizeInBits()));
  return builder.CreateICmpSLT(lane_numbers(integer),
                               splat(builder.CreateTrunc(active_lanes_, integer)));
}

Value* KernelFrame::is_full() { return builder.CreateICmpEQ(active_lanes_, size(schedule.lanes)); }

Value* KernelFrame::where_active(Value* value, Value* otherwise) {
  return schedule.has_tail ? builder.CreateSelect(mask(value->getType()), value, otherwise) : value;
}

Value* KernelFrame::position(const Access& access) {
  Value* offset = size(0);
  for (Axis axis = 0; axis < bindings_.size(); ++axis) {
    if (kernel::contains(access.axes, axis)) {
      offset = add_indices(builder, offset,
                           multiply_indices(builder, index(axis), size(access.strides[axis])));
    }
  }
  if (!is_vector(access.axes)) {
    return offset;
  }
  Value* steps = builder.CreateMul(lane_numbers(builder.getInt64Ty()),
                                   splat(size(access.strides[schedule.vector_axis])));
  return builder.CreateAdd(splat(offset), steps);
}

// Each axis's term is added in the loop that binds it, not in the innermost one.
Value* KernelFrame::address(const Access& access) {
  llvm::SmallVector<Axis, 8> axes;
  for (Axis axis = 0; axis < bindings_.size(); ++axis) {
    if (access.strides[axis] != 0) {
      axes.push_back(axis);
    }
  }
  std::ranges::sort(axes, {}, [&](Axis axis) { return bindings_[axis].order; });
  llvm::Type* element = memory_type(builder.getContext(), access.tensor->type.dtype);
  Value* pointer = word(access.tensor, builder.getPtrTy());
  const llvm::IRBuilderBase::InsertPointGuard guard(builder);
  for (const Axis axis : axes) {
    move_to_end_of(bindings_[axis].block);
    Value* offset = multiply_indices(builder, index(axis), size(access.strides[axis]));
    pointer = known_integer(offset) == 0 ? pointer : builder.CreateGEP(element, pointer, offset);
  }
  return pointer;
}

// Whether the lanes are a whole vector in memory. Those are not moved under a mask: on some
// processors masked stores are slow, and masked loads defeat the prefetcher.
Value* KernelFrame::is_whole(Value* stride) {
  Value* is_unit = builder.CreateICmpEQ(stride, size(1));
  Value* full = is_full();
  if (is_unit == builder.getTrue() || full == builder.getFalse()) {
    return full;
  }
  return is_unit == builder.getFalse() || full == builder.getTrue()
             ? is_unit
             : builder.CreateAnd(is_unit, full);
}

bool KernelFrame::can_mask(const Access& access) const {
  return access.strides[schedule.vector_axis] == 1 &&
         size_of(access.tensor->type.dtype) >= target.least_masked_bytes;
}

// How many lanes are active in a vector that is not full, if the code can know.
std::optional<std::int64_t> KernelFrame::known_partial_lanes() const {
  const std::optional<std::int64_t> length = kernel.extents[schedule.vector_axis].constant();
  return length && schedule.has_tail ? std::optional(*length % schedule.lanes) : std::nullopt;
}

Value* KernelFrame::load_lanes(llvm::Type* element, Value* from, Value* stride,
                               std::int64_t count) {
  Value* vector = llvm::Constant::getNullValue(vector_of(element));
  for (std::int64_t lane = 0; lane < count; ++lane) {
    Value* source = builder.CreateGEP(element, from, multiply_indices(builder, size(lane), stride));
    vector = builder.CreateInsertElement(
        vector, builder.CreateAlignedLoad(element, source, any_alignment), size(lane));
  }
  return vector;
}

// In pieces of powers of two. AMD's masked stores of AVX take tens of cycles.
void KernelFrame::store_pieces(Value* vector, Value* place, std::int64_t count) {
  for (int first = 0; first < count;) {
    llvm::SmallVector<int, 32> lanes(std::bit_floor(static_cast<std::size_t>(count - first)));
    std::iota(lanes.begin(), lanes.end(), first);
    builder.CreateAlignedStore(
        builder.CreateShuffleVector(vector, lanes),
        builder.CreateGEP(vector->getType()->getScalarType(), place, size(first)), any_alignment);
    first += static_cast<int>(lanes.size());
  }
}

// Strided lanes pass through it one at a time. That is little code, and no slower than the gather
// instructions of many processors.
Value* KernelFrame::staging_buffer() {
  if (staging_ == nullptr) {
    staging_ = stack_buffer(schedule.lanes * 8);
    const llvm::IRBuilderBase::InsertPointGuard guard(builder);
    move_to_end_of(&function_.getEntryBlock());
    builder.CreateAlignedStore(splat(size(0)), staging_, any_alignment);
  }
  return staging_;
}

void KernelFrame::copy_lanes(llvm::Type* element, Value* from, Value* from_stride, Value* to,
                             Value* to_stride) {
  emit_loop(builder, {size(0), active_lanes_}, [&](Value* lane) {
    Value* source = builder.CreateGEP(element, from, multiply_indices(builder, lane, from_stride));
    Value* place = builder.CreateGEP(element, to, multiply_indices(builder, lane, to_stride));
    builder.CreateAlignedStore(builder.CreateAlignedLoad(element, source, any_alignment), place,
                               any_alignment);
  });
}

Value* KernelFrame::load(const Access& access, Value* address) {
  const DType dtype = access.tensor->type.dtype;
  llvm::Type* element = memory_type(builder.getContext(), dtype);
  if (!is_vector(access.axes) || access.strides[schedule.vector_axis] == 0) {
    return from_memory(builder, dtype, builder.CreateAlignedLoad(element, address, any_alignment));
  }
  llvm::Type* vector = vector_of(element);
  Value* stride = size(access.strides[schedule.vector_axis]);
  const auto whole = [&]() -> Value* {
    return builder.CreateAlignedLoad(vector, address, any_alignment);
  };
  const auto in_part = [&]() -> Value* {
    if (can_mask(access)) {
      return builder.CreateMaskedLoad(vector, address, any_alignment, mask(element),
                                      llvm::Constant::getNullValue(vector));
    }
    const auto staged = [&]() -> Value* {
      copy_lanes(element, address, stride, staging_buffer(), size(1));
      return builder.CreateAlignedLoad(vector, staging_buffer(), any_alignment);
    };
    // Reading the buffer as a vector waits for the stores to it, so it is not for the usual case.
    if (const auto count = known_integer(active_lanes_); count && *count <= max_inserted_lanes) {
      return load_lanes(element, address, stride, *count);
    }
    const bool is_strided = known_integer(stride).value_or(kernel.transposes ? 0 : 1) != 1;
    if (!is_strided) {
      return staged();
    }
    return emit_choice(
        builder, is_full(), [&] { return load_lanes(element, address, stride, schedule.lanes); },
        staged);
  };
  return from_memory(builder, dtype, emit_choice(builder, is_whole(stride), whole, in_part));
}

Value* KernelFrame::gather(const Access& access, Value* address, Value* offsets) {
  const DType dtype = access.tensor->type.dtype;
  llvm::Type* element = memory_type(builder.getContext(), dtype);
  if (const ir::Size stride = access.strides[schedule.vector_axis]; stride != 0) {
    offsets = builder.CreateAdd(
        offsets, builder.CreateMul(lane_numbers(builder.getInt64Ty()), splat(size(stride))));
  }
  // Idle lanes read too: where LLVM has no gather instruction, a mask would cost a branch a lane.
  Value* places = builder.CreateGEP(element, address, where_active(offsets, splat(size(0))));
  return from_memory(builder, dtype,
                     builder.CreateMaskedGather(vector_of(element), places, any_alignment));
}

void KernelFrame::store(const Access& access, Value* place, Value* value) {
  const DType dtype = access.tensor->type.dtype;
  llvm::Type* element = memory_type(builder.getContext(), dtype);
  value = to_memory(builder, dtype, value);
  const auto whole = [&]() -> Value* {
    builder.CreateAlignedStore(value, place, any_alignment);
    return nullptr;
  };
  if (!is_vector(access.axes)) {
    whole();
    return;
  }
  value = splat(value);
  Value* stride = size(access.strides[schedule.vector_axis]);
  emit_choice(builder, is_whole(stride), whole, [&]() -> Value* {
    if (const auto count = known_partial_lanes(); count && known_integer(stride) == 1) {
      store_pieces(value, place, *count);
    } else if (can_mask(access)) {
      builder.CreateMaskedStore(value, place, any_alignment, mask(element));
    } else {
      builder.CreateAlignedStore(value, staging_buffer(), any_alignment);
      copy_lanes(element, staging_buffer(), size(1), place, stride);
    }
    return nullptr;
  });
}

void KernelFrame::prefetch_next_row(const Access& access) {
  const DType dtype = access.tensor->type.dtype;
  Value* next = builder.CreateGEP(memory_type(builder.getContext(), dtype), address(access),
                                  size(access.strides[kernel.kept_count - 1]));
  for (std::int64_t byte = 0; byte < schedule.lanes * size_of(dtype); byte += cache_line_bytes) {
    emit_prefetch(builder, builder.CreatePtrAdd(next, size(byte)));
  }
}

void KernelFrame::fail_if(Value* condition, runtime::KernelStatus status) {
  llvm::BasicBlock*& exit = exits_.at(static_cast<std::size_t>(status));
  if (exit == nullptr) {
    exit = new_block(builder, "failed");
    llvm::IRBuilder<>(exit).CreateRet(builder.getInt32(static_cast<std::uint32_t>(status)));
  }
  llvm::BasicBlock* checked = new_block(builder, "checked");
  builder.CreateCondBr(condition, exit, checked);
  builder.SetInsertPoint(checked);
}

}  // namespace hostjit::jit
