#include "jit/gpu/lane0.hpp"

#include <algorithm>

#include "jit/common/elements.hpp"
#include "jit/gpu/rows.hpp"

namespace hostjit::jit::gpu {
namespace {

using kernel::Lane0Buffer;
using llvm::Value;
using Role = Lane0Buffer::Role;

// Arguments are read where they lie. All else is private until the last step is done.
void run_steps(Thread& thread, const kernel::Lane0Region& region, const Lane0Memory& memory,
               const Carried& scalars) {
  llvm::IRBuilder<>& builder = thread.builder;
  const auto element_of = [&](std::size_t buffer) {
    return memory_type(builder.getContext(), region.buffers[buffer].dtype);
  };
  Carried starts;
  for (const Lane0Buffer& buffer : region.buffers) {
    const std::size_t position = starts.size();
    starts.push_back(
        buffer.role == Role::argument
            ? memory.start(position)
            : thread.variable(llvm::ArrayType::get(
                  element_of(position), static_cast<std::uint64_t>(buffer.element_count()))));
  }
  for (const kernel::Kernel& step : region.steps) {
    emit_serially(thread, step, [&](const kernel::Argument& argument) -> Value* {
      if (const ir::Size* literal = std::get_if<ir::Size>(&argument)) {
        return builder.getInt64(static_cast<std::uint64_t>(literal->constant().value_or(0)));
      }
      const ir::Value* value = std::get<const ir::Value*>(argument);
      if (!value->is_tensor()) {
        return *(scalars.begin() +
                 (std::ranges::find(region.scalars, value) - region.scalars.begin()));
      }
      return starts[region.buffer_of(value)];
    });
  }
  for (const std::size_t result : region.with_role(Role::result)) {
    repeat(thread, region.buffers[result].element_count(), [&](Value* index) {
      llvm::Type* element = element_of(result);
      builder.CreateStore(
          builder.CreateLoad(element, builder.CreateGEP(element, starts[result], index)),
          builder.CreateGEP(element, memory.start(result), index));
    });
  }
}

// The lanes of a warp copy one row of a tensor to or from its buffer.
void transfer_row(Thread& thread, const kernel::Lane0Kernel& kernel, Role role, Value* row,
                  const Lane0Memory& memory) {
  llvm::IRBuilder<>& builder = thread.builder;
  Value* width = thread.index(kernel::warp_size);
  Value* lane = builder.CreateURem(thread.thread_index(), width);
  std::size_t next_word = 1;
  for (const auto& transfer : kernel.transfers) {
    const Lane0Buffer& buffer = kernel.region.buffers[transfer.buffer];
    const std::size_t word = std::exchange(next_word, next_word + 1 + buffer.shape.size());
    if (buffer.role != role) {
      continue;
    }
    Carried extents;
    for (const std::int64_t extent : buffer.shape) {
      extents.push_back(thread.index(extent));
    }
    thread.loop(lane, thread.index(buffer.element_count()), width, [&](Value* index) {
      const Carried coordinates = thread.split(index, extents);
      llvm::Type* element = memory_type(builder.getContext(), buffer.dtype);
      Value* global = thread.address(word);
      for (std::size_t dim = 0; dim < coordinates.size(); ++dim) {
        Value* steps = dim == 0 && kernel.has_rows ? row : thread.to_word(coordinates[dim]);
        global = builder.CreateGEP(element, global,
                                   builder.CreateMul(steps, thread.word(word + 1 + dim)));
      }
      Value* shared = builder.CreateGEP(element, memory.start(transfer.buffer), index);
      const bool enters = role == Role::argument;
      builder.CreateStore(builder.CreateLoad(element, enters ? global : shared),
                          enters ? shared : global);
    });
  }
}

}  // namespace

Lane0Memory::Lane0Memory(Thread& thread, const kernel::Lane0Region& region, const Lane0Group& group)
    : thread_(thread), region_(region), plan_(kernel::plan_shared(region)) {
  start_ = thread.claim_shared(plan_.bytes * group.max_count, group.scope);
  if (group.max_count > 1) {
    start_ = thread.builder.CreatePtrAdd(
        start_, thread.builder.CreateNUWMul(group.number, thread.index(plan_.bytes)));
  }
}

Value* Lane0Memory::start(std::size_t buffer) const {
  return thread_.builder.CreatePtrAdd(start_, thread_.index(plan_.offsets[buffer]));
}

Value* Lane0Memory::read(std::size_t buffer, Value* element) const {
  llvm::IRBuilder<>& builder = thread_.builder;
  const DType dtype = region_.buffers[buffer].dtype;
  llvm::Type* type = memory_type(builder.getContext(), dtype);
  return from_memory(builder, dtype,
                     builder.CreateLoad(type, builder.CreateGEP(type, start(buffer), element)));
}

void Lane0Memory::write(std::size_t buffer, Value* element, Value* value) const {
  llvm::IRBuilder<>& builder = thread_.builder;
  value = to_memory(builder, region_.buffers[buffer].dtype, value);
  builder.CreateStore(value, builder.CreateGEP(value->getType(), start(buffer), element));
}

Lane0Memory emit_lane0(Thread& thread, const kernel::Lane0Region& region, const Lane0Group& group,
                       llvm::function_ref<void(const Lane0Memory&)> fill) {
  Lane0Memory memory(thread, region, group);
  if (!region.with_role(Role::argument).empty()) {
    fill(memory);
    thread.barrier(group.scope);
  }
  thread.when(group.is_lane0, [&] { run_steps(thread, region, memory, group.scalars); });
  thread.barrier(group.scope);
  return memory;
}

std::vector<kernel::Argument> words_of(const kernel::Lane0Kernel& kernel) {
  std::vector<kernel::Argument> words{kernel.rows};
  for (const auto& transfer : kernel.transfers) {
    words.emplace_back(transfer.tensor);
    std::ranges::copy(transfer.tensor->type.strides, std::back_inserter(words));
  }
  std::ranges::copy(kernel.scalars, std::back_inserter(words));
  return words;
}

void emit_lane0_kernel(Thread& thread, const kernel::Lane0Kernel& kernel) {
  llvm::IRBuilder<>& builder = thread.builder;
  Value* width = thread.index(kernel::warp_size);
  Lane0Group warp{
      .scope = Thread::Scope::warp,
      .max_count = kernel.warps,
      .number = builder.CreateUDiv(thread.thread_index(), width),
      .is_lane0 = builder.CreateIsNull(builder.CreateURem(thread.thread_index(), width))};
  const std::size_t end = words_of(kernel).size();
  for (std::size_t word = end - kernel.scalars.size(); word < end; ++word) {
    warp.scalars.push_back(thread.word(word));
  }
  const auto emit_row = [&](Value* row) {
    const Lane0Memory memory =
        emit_lane0(thread, kernel.region, warp, [&](const Lane0Memory& empty) {
          transfer_row(thread, kernel, Role::argument, row, empty);
        });
    transfer_row(thread, kernel, Role::result, row, memory);
  };
  if (!kernel.has_rows) {
    emit_row(nullptr);
    return;
  }
  const auto in_warps = [&](Value* blocks) {
    return thread.to_word(builder.CreateNUWMul(blocks, thread.index(kernel.warps)));
  };
  thread.loop(builder.CreateNUWAdd(in_warps(thread.block_index()), thread.to_word(warp.number)),
              thread.word(0), in_warps(thread.grid_size()), emit_row);
}

}  // namespace hostjit::jit::gpu
