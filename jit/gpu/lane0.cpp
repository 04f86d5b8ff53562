#include "jit/gpu/lane0.hpp"

#include "jit/gpu/rows.hpp"
#include "jit/kernels/elements.hpp"

namespace hostjit::jit::gpu {
namespace {

using kernel::Lane0Buffer;
using llvm::Value;
using Role = Lane0Buffer::Role;

// Arguments are read where they lie. All else is private until the last step is done.
void run_steps(Thread& thread, const kernel::Lane0Region& region, const Lane0Memory& memory) {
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
      const auto& place = region.place_of(std::get<const ir::Value*>(argument));
      return builder.CreateGEP(element_of(place.buffer), starts[place.buffer],
                               thread.index(place.offset));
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
  thread.when(group.is_lane0, [&] { run_steps(thread, region, memory); });
  thread.barrier(group.scope);
  return memory;
}

}  // namespace hostjit::jit::gpu
