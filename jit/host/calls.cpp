#include "jit/host/calls.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include "ir/quantized.hpp"
#include "jit/cpu/convolutions.hpp"

namespace hostjit::jit::host {

using ir::Size;

llvm::Value* word_of(Emitter& emitter, const kernel::Argument& argument) {
  const auto* size = std::get_if<Size>(&argument);
  return size != nullptr ? emitter.size(*size)
                         : emitter.to_word(*std::get<const ir::Value*>(argument));
}

// A kernel tells only what kind of thing went wrong, so the message names every operation that
// could.
std::optional<Failure> failure_for(const ir::Function& function, const ir::Operation& operation,
                                   runtime::KernelStatus status) {
  const bool indexing = status == runtime::index_out_of_range;
  std::optional<Failure> failure;
  for (const ir::Operation* member : operation.members()) {
    if (!may_fail_on_data(*member) ||
        (member->category() == ir::Category::elementwise) == indexing) {
      continue;
    }
    const std::string subject = indexing ? fmt::format("{}, where {}", member->info().name,
                                                       function.describe(*member->operands.front()))
                                         : std::string(member->info().name);
    if (failure) {
      failure->message += fmt::format("; or on line {} in {}", member->location.line, subject);
    } else {
      failure = {
          Failure::Kind::run, member->location,
          (indexing ? "an index is out of range in " : "integer division by zero in ") + subject};
    }
  }
  return failure;
}

void call_kernel(Emitter& emitter, const ir::Operation& operation, const KernelCall& call) {
  if (call.items == 0) {
    return;
  }
  llvm::IRBuilder<>& builder = emitter.builder();
  Words words;
  for (const kernel::Argument& argument : call.arguments) {
    words.push_back(word_of(emitter, argument));
  }
  if (call.scratch_words > 0) {
    words.push_back(emitter.integer(0));
  }
  const auto spare = static_cast<std::size_t>(call.scratch_words);
  llvm::Value* items = emitter.size(call.items);
  const auto count = call.items.constant();
  const auto work = call.work_per_item.constant();
  llvm::Value* status = nullptr;
  // Only its address is used, so its type does not matter.
  const auto kernel = [&] {
    return emitter.function()
        ->getParent()
        ->getOrInsertFunction(call.symbol, builder.getInt32Ty(), builder.getPtrTy(),
                              builder.getInt64Ty(), builder.getInt64Ty())
        .getCallee();
  };
  if (!call.routine.empty()) {
    status = emitter.call(std::string(call.routine), builder.getInt32Ty(),
                          {emitter.context(), emitter.argument_block(words),
                           call.symbol.empty() ? emitter.null() : kernel()});
    emitter.fail_if(builder.CreateIsNotNull(builder.CreateAnd(status, runtime::out_of_memory)),
                    "out of memory for the sums of a matmul");
  } else if (count && (*count == 1 || (work && *work < runtime::min_parallel_work / *count))) {
    status = emitter.call(call.symbol, builder.getInt32Ty(),
                          {emitter.argument_block(words, spare), emitter.integer(0), items});
  } else {
    llvm::Value* work_per_item = emitter.size(call.work_per_item);
    status = emitter.call(
        "hostjit_parallel_for", builder.getInt32Ty(),
        {emitter.context(), kernel(), emitter.argument_block(words, spare), items, work_per_item});
  }
  for (const runtime::KernelStatus kind :
       {runtime::index_out_of_range, runtime::division_by_zero}) {
    if (auto failure =
            call.may_fail ? failure_for(emitter.source(), operation, kind) : std::nullopt) {
      emitter.fail_if(builder.CreateIsNotNull(builder.CreateAnd(status, kind)),
                      std::move(*failure));
    }
  }
}

void call_quantized_rows(Emitter& emitter, const ir::Operation& operation) {
  const Quantized layout = ir::layout_of(operation);
  const ir::Value& out = *operation.outs.front();
  const Words words{emitter.integer(static_cast<std::int64_t>(layout.format)),
                    emitter.integer(layout.group),
                    emitter.integer(layout.n),
                    emitter.integer(layout.k),
                    emitter.size(ir::product(std::span(out.type.shape).first(out.type.rank() - 1))),
                    emitter.integer(operation.get<bool>("wraps") ? 1 : 0),
                    emitter.data(out),
                    emitter.data(*operation.operands.front()),
                    emitter.data(*operation.operands.back())};
  llvm::Value* status = emitter.call(
      operation.opcode == ir::Opcode::quantize ? "hostjit_quantize" : "hostjit_quantized_lookup",
      emitter.builder().getInt32Ty(), {emitter.context(), emitter.argument_block(words)});
  if (operation.opcode == ir::Opcode::quantized_lookup) {
    emitter.fail_if(emitter.builder().CreateIsNotNull(status),
                    {Failure::Kind::run, operation.location,
                     fmt::format("an index is out of range for a table of {} rows", layout.n)});
  }
}

void call_pack_filters(Emitter& emitter, const ir::Operation& operation) {
  Words words;
  for (const kernel::Argument& argument : filter_words(operation)) {
    words.push_back(word_of(emitter, argument));
  }
  emitter.call("hostjit_pack_filters", emitter.builder().getVoidTy(),
               {emitter.context(), emitter.argument_block(words)});
}

void call_lapack(Emitter& emitter, const ir::Operation& operation) {
  using runtime::Lapack;
  const ir::Type& sides = operation.operands.back()->type;
  const Lapack::Routine routine = operation.opcode == ir::Opcode::lu ? Lapack::lu
                                  : operation.opcode == ir::Opcode::cholesky
                                      ? Lapack::cholesky
                                      : Lapack::solve_triangular;
  const Words words{emitter.integer(routine),
                    emitter.integer(sides.dtype == DType::f64 ? 1 : 0),
                    emitter.integer(operation.get<bool>("upper") ? 1 : 0),
                    emitter.integer(operation.get<bool>("unit") ? 1 : 0),
                    emitter.size(ir::product(std::span(sides.shape).first(sides.rank() - 2))),
                    emitter.size(*(sides.shape.end() - 2)),
                    emitter.size(sides.shape.back()),
                    emitter.data(*operation.outs.front()),
                    emitter.data(*operation.operands.front()),
                    emitter.data(*operation.operands.back())};
  llvm::Value* status = emitter.call("hostjit_lapack", emitter.builder().getInt32Ty(),
                                     {emitter.context(), emitter.argument_block(words)});
  emitter.fail_if(emitter.builder().CreateIsNotNull(status), "out of memory for LAPACK");
}

ViewStrides find_view_strides(Emitter& emitter, const ir::Type& from, std::span<const Size> shape) {
  llvm::IRBuilder<>& builder = emitter.builder();
  Words words;
  const auto add = [&](std::span<const Size> sizes) {
    for (const Size size : sizes) {
      words.push_back(emitter.size(size));
    }
  };
  words.push_back(emitter.integer(from.rank()));
  add(from.shape);
  add(from.strides);
  words.push_back(emitter.integer(std::ssize(shape)));
  add(shape);
  llvm::Value* arguments = emitter.argument_block(words, shape.size());
  ViewStrides found{builder.CreateIsNotNull(
      emitter.call("hostjit_view_strides", builder.getInt32Ty(), {arguments}))};
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    found.strides.push_back(
        builder.CreateLoad(builder.getInt64Ty(), emitter.word_at(arguments, words.size() + dim)));
  }
  return found;
}

}  // namespace hostjit::jit::host
