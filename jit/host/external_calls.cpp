#include "jit/host/external_calls.hpp"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "ir/declaration.hpp"
#include "ir/ranks.hpp"
#include "runtime/caller.hpp"

namespace hostjit::jit::host {
namespace {

// A loop polls about once in this many scalar operations, which is a millisecond or so.
constexpr std::int64_t scalar_work_between_polls = 1 << 20;
// A loop that polls more rarely gains nothing, and the loop around it would have to poll sooner.
constexpr std::int64_t longest_period = 4096;

llvm::Value* place_of(Emitter& emitter, const ir::Operation& operation) {
  return emitter.integer(std::bit_cast<std::int64_t>(
      runtime::Place{operation.location.line, operation.location.column}));
}

// The caller has kept an exception that says more.
void end_if_refused(Emitter& emitter, const ir::Operation& operation, llvm::Value* status) {
  emitter.fail_if(emitter.builder().CreateIsNotNull(status),
                  {Failure::Kind::run, operation.location, "the caller ended the call here"});
}

// A null `is_due` stands for always.
void poll_if(Emitter& emitter, const ir::Operation& operation, llvm::Value* is_due) {
  llvm::IRBuilder<>& builder = emitter.builder();
  llvm::BasicBlock* next = nullptr;
  if (is_due != nullptr) {
    llvm::BasicBlock* due = emitter.new_block("poll");
    next = emitter.new_block("polled");
    builder.CreateCondBr(is_due, due, next,
                         llvm::MDBuilder(builder.getContext()).createUnlikelyBranchWeights());
    builder.SetInsertPoint(due);
  }
  end_if_refused(emitter, operation,
                 emitter.call("hostjit_poll", builder.getInt32Ty(),
                              {emitter.context(), place_of(emitter, operation)}));
  if (next != nullptr) {
    builder.CreateBr(next);
    builder.SetInsertPoint(next);
  }
}

std::int64_t capped(std::int64_t work) { return std::min(work, scalar_work_between_polls); }

std::optional<std::int64_t> constant_of(const ir::Value& value) {
  const auto* size = value.immediate ? std::get_if<ir::Size>(&*value.immediate) : nullptr;
  return size != nullptr ? size->constant() : std::nullopt;
}

// A bound on the trips, up to `longest_period`.
std::int64_t most_trips(const ir::Operation& loop) {
  if (loop.opcode != ir::Opcode::for_) {
    return longest_period;
  }
  const auto start = constant_of(*loop.operands[0]);
  const auto stop = constant_of(*loop.operands[1]);
  std::int64_t span = 0;
  if (!start || !stop || __builtin_sub_overflow(*stop, *start, &span)) {
    return longest_period;
  }
  return std::abs(std::clamp(span, -longest_period, longest_period));
}

// A rough bound on what one run of the operation's blocks does without polling.
std::int64_t work_inside(const ir::Operation& holder) {
  std::int64_t work = 1;
  for (const ir::Block* block : holder.blocks) {
    for (const ir::Operation* operation : block->operations) {
      if (operation->callee != nullptr || is_collective(*operation)) {
        return scalar_work_between_polls;
      }
      work += work_inside(*operation) * (operation->is_loop() ? most_trips(*operation) : 1);
      // What has no destination does no work on elements, unless it lies in a group.
      if (operation->outs.empty() && !operation->is_grouped() &&
          operation->opcode != ir::Opcode::scatter) {
        continue;
      }
      for (const ir::Values* values : {&operation->operands, &operation->outs}) {
        for (const ir::Value* value : *values) {
          const auto count = value->type.element_count().constant();
          work += capped(8 * capped(count.value_or(scalar_work_between_polls)));
        }
      }
    }
  }
  return capped(work);
}

void add_launch_sizes(Emitter& emitter, const ir::Operation& operation, Words& words) {
  for (const char* name : {"grid", "block"}) {
    auto sizes = operation.get<std::vector<ir::Size>>(name);
    sizes.resize(3, 1);
    std::ranges::for_each(sizes, [&](ir::Size size) { words.push_back(emitter.size(size)); });
  }
  words.push_back(emitter.size(operation.get<ir::Size>("shared")));
}

// The position at which all of the buffer is returned, if nothing else that is returned shows it.
std::optional<std::int64_t> only_position(const ir::Value& buffer, const ir::Values& results) {
  std::optional<std::int64_t> found;
  for (std::size_t position = 0; position < results.size(); ++position) {
    const ir::Value* base = results[position];
    bool whole = base->is_tensor() && base->type.is_dense();
    for (; viewed_tensor(*base) != nullptr; base = viewed_tensor(*base)) {
      whole = whole && base->producer->offset == 0;
    }
    if (base != &buffer) {
      continue;
    }
    if (found || !whole || results[position]->type.bytes() != buffer.type.bytes()) {
      return std::nullopt;
    }
    found = position;
  }
  return found;
}

}  // namespace

void call_external(Emitter& emitter, const ir::Operation& operation) {
  if (std::ranges::any_of(operation.results,
                          [](const ir::Value* each) { return is_new_external_result(*each); })) {
    throw std::logic_error("the pipeline left a call without destinations");
  }
  const bool launches = operation.opcode == ir::Opcode::launch;
  Words words;
  const auto add = [&](const ir::Value* value) {
    launches ? words.push_back(emitter.to_word(*value)) : emitter.append_words(*value, words);
  };
  if (launches) {
    add_launch_sizes(emitter, operation, words);
  }
  std::ranges::for_each(operation.operands, add);
  std::vector<std::size_t> scalar_words;
  auto out = operation.outs.begin();
  for (const ir::Declaration::Result& result : operation.callee->results) {
    if (result.is_new_tensor()) {
      add(*out++);
    } else if (!result.alias) {
      scalar_words.push_back(words.size());
      words.push_back(emitter.integer(0));
    }
  }

  llvm::IRBuilder<>& builder = emitter.builder();
  llvm::Value* block = emitter.argument_block(words);
  end_if_refused(
      emitter, operation,
      emitter.call(launches ? "hostjit_launch_external" : "hostjit_call_external",
                   builder.getInt32Ty(),
                   {emitter.context(), builder.CreateGlobalString(operation.callee->name()),
                    place_of(emitter, operation), block}));
  auto word = scalar_words.begin();
  for (const ir::Value* result : operation.results) {
    if (!result->is_tensor()) {
      llvm::Value* bits = builder.CreateLoad(builder.getInt64Ty(), emitter.word_at(block, *word++));
      emitter.define_scalar(*result, emitter.from_word(result->type.dtype, bits));
    }
  }
}

void call_on_ranks(Emitter& emitter, const ir::Operation& operation) {
  const bool has_tensors = !operation.outs.empty();
  if (!has_tensors && operation.result()->is_tensor()) {
    throw std::logic_error("the pipeline left a collective without a destination");
  }
  const auto number = [&](auto value) { return emitter.integer(static_cast<std::int64_t>(value)); };
  const ir::Type& made = operation.made_type();
  // As in `runtime::RankWords`.
  Words words{has_tensors || operation.operands.empty()
                  ? emitter.size(operation.get<ir::Size>("root"))
                  : emitter.scalar(*operation.operands.front()),
              number(operation.opcode),
              number(phase_of(operation)),
              number(reduction_of(operation)),
              number(operation.dims.empty() ? 0 : operation.dims.front()),
              number(made.dtype),
              number(has_tensors ? made.rank() : -1)};
  if (has_tensors) {
    emitter.append_words(*operation.operands.front(), words);
    emitter.append_words(*operation.outs.front(), words);
  }
  llvm::IRBuilder<>& builder = emitter.builder();
  llvm::Value* block = emitter.argument_block(words);
  end_if_refused(emitter, operation,
                 emitter.call("hostjit_communicate", builder.getInt32Ty(),
                              {emitter.context(), place_of(emitter, operation), block}));
  if (!has_tensors) {
    emitter.define_scalar(*operation.result(), builder.CreateLoad(builder.getInt64Ty(), block));
  }
}

llvm::Value* result_block(Emitter& emitter, const ir::Operation& alloc, llvm::Value* bytes) {
  const std::optional<std::int64_t> position =
      only_position(*alloc.result(), emitter.source().body().terminator().operands);
  return position ? emitter.call("hostjit_alloc_result", emitter.builder().getPtrTy(),
                                 {emitter.context(), bytes, emitter.integer(*position)})
                  : nullptr;
}

void poll_caller(Emitter& emitter, const ir::Operation& loop, llvm::Value* count) {
  const auto period = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(
      std::min(longest_period, scalar_work_between_polls / work_inside(loop)))));
  if (most_trips(loop) < period) {
    return;
  }
  llvm::IRBuilder<>& builder = emitter.builder();
  poll_if(emitter, loop,
          period > 1 ? builder.CreateIsNull(builder.CreateAnd(count, emitter.integer(period - 1)))
                     : nullptr);
}

void poll_after_long_work(Emitter& emitter, const ir::Operation& next) {
  llvm::IRBuilder<>& builder = emitter.builder();
  llvm::Value* work = builder.CreateLoad(
      builder.getInt64Ty(), emitter.context_field(offsetof(runtime::Context, unpolled_work)));
  poll_if(emitter, next, builder.CreateICmpSGE(work, emitter.integer(runtime::work_between_polls)));
}

}  // namespace hostjit::jit::host
