#include "jit/host/calls.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

namespace hostjit::jit::host {
namespace {

using ir::Size;

// An operand of a product as a matrix, and its stride in each batch dimension of the result.
struct Matrix {
  Size rows = 1;
  Size columns = 1;
  Size row_stride = 0;
  Size column_stride = 0;
  std::vector<Size> batch_strides;

  Matrix(const ir::Type& type, bool has_rows, bool has_columns, std::size_t batch_rank)
      : batch_strides(batch_rank) {
    std::size_t dim = type.shape.size();
    if (has_columns) {
      columns = type.shape[--dim];
      column_stride = type.strides[dim];
    }
    if (has_rows) {
      rows = type.shape[--dim];
      row_stride = type.strides[dim];
    }
    for (std::size_t batch = batch_rank; dim-- > 0;) {
      batch_strides[--batch] = type.shape[dim] == 1 ? 0 : type.strides[dim];
    }
  }
};

}  // namespace

llvm::Value* word_of(Emitter& emitter, const KernelArgument& argument) {
  if (const auto* size = std::get_if<Size>(&argument)) {
    return emitter.size(*size);
  }
  const auto* value = std::get_if<const ir::Value*>(&argument);
  return value != nullptr ? emitter.to_word(**value)
                          : emitter.weight(std::get<std::shared_ptr<const ir::Weight>>(argument));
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
  for (const KernelArgument& argument : call.arguments) {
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
  if (count && (*count == 1 || (work && *work < runtime::min_parallel_work / *count))) {
    status = emitter.call(call.symbol, builder.getInt32Ty(),
                          {emitter.argument_block(words, spare), emitter.integer(0), items});
  } else {
    llvm::Value* work_per_item = emitter.size(call.work_per_item);
    llvm::Value* kernel =
        emitter.function()
            ->getParent()
            ->getOrInsertFunction(call.symbol, builder.getInt32Ty(), builder.getPtrTy(),
                                  builder.getInt64Ty(), builder.getInt64Ty())
            .getCallee();
    status = emitter.call(
        "hostjit_parallel_for", builder.getInt32Ty(),
        {emitter.context(), kernel, emitter.argument_block(words, spare), items, work_per_item});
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

Words matmul_words(Emitter& emitter, const ir::Operation& operation) {
  const ir::Value& left = *operation.operands[0];
  const ir::Value& right = *operation.operands[1];
  const ir::Value& out = *operation.outs.front();
  const bool has_rows = left.type.rank() > 1;
  const bool has_columns = right.type.rank() > 1;
  const std::size_t batch_rank = out.type.shape.size() - (has_rows ? 1 : 0) - (has_columns ? 1 : 0);
  const Matrix a(left.type, has_rows, true, batch_rank);
  const Matrix b(right.type, true, has_columns, batch_rank);
  const Matrix c(out.type, has_rows, has_columns, batch_rank);
  std::vector<Size> sizes{c.rows,          c.columns,
                          a.columns,       a.row_stride,
                          a.column_stride, b.row_stride,
                          b.column_stride, c.row_stride,
                          c.column_stride, static_cast<std::int64_t>(batch_rank)};
  for (std::size_t dim = 0; dim < batch_rank; ++dim) {
    sizes.insert(sizes.end(), {out.type.shape[dim], a.batch_strides[dim], b.batch_strides[dim],
                               c.batch_strides[dim]});
  }
  Words words{emitter.data(left), emitter.data(right), emitter.data(out)};
  for (const Size size : sizes) {
    words.push_back(emitter.size(size));
  }
  return words;
}

void call_matmul(Emitter& emitter, const ir::Operation& operation) {
  const Words words = matmul_words(emitter, operation);
  llvm::Value* status = emitter.call(
      operation.made_type().dtype == DType::f32 ? "hostjit_matmul_f32" : "hostjit_matmul_f64",
      emitter.builder().getInt32Ty(), {emitter.context(), emitter.argument_block(words)});
  emitter.fail_if(emitter.builder().CreateIsNotNull(status),
                  "out of memory for a copy of an operand of matmul");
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
