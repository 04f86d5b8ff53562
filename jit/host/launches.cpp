#include "jit/host/launches.hpp"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "analysis/aliases.hpp"
#include "analysis/epilogue.hpp"
#include "jit/common/control.hpp"
#include "jit/host/calls.hpp"

namespace hostjit::jit::host {

namespace cuda = runtime::cuda;

namespace {

using ir::Size;

// An operand of a matmul as a matrix, and its stride in each batch dimension of the result.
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

// The operands of `hostjit_cuda_matmul`.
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

// A buffer that may become a result can be the caller's memory, and so may lie anywhere.
bool is_known_aligned(const ir::Value& tensor, std::int64_t bytes) {
  return bytes <= runtime::buffer_alignment &&
         (tensor.is(ir::Opcode::constant) ||
          (tensor.is(ir::Opcode::alloc) && (tensor.producer->find<ir::Size>("offset") != nullptr ||
                                            tensor.producer->get<bool>("pooled"))));
}

}  // namespace

bool is_on_device(const ir::Value& tensor) {
  return !analysis::without_views(tensor).is(ir::Opcode::alloca);
}

void Launches::compute(const ir::Operation& operation) {
  emitter_.locate(operation.location);
  if (operation.opcode == ir::Opcode::matmul) {
    return multiply(operation);
  }
  if (&operation != epilogue_) {
    return launch_kernels(operation);
  }
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::BasicBlock* next = emitter_.new_block("next");
  branch(builder.CreateICmpEQ(emitter_.kept(outcome_), builder.getInt32(cuda::matmul_only)), next,
         [&] { launch_kernels(operation); });
  builder.CreateBr(next);
  builder.SetInsertPoint(next);
}

void Launches::multiply(const ir::Operation& matmul) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const analysis::Epilogue epilogue = analysis::epilogue_of(emitter_.source(), matmul);
  const std::vector<GpuPlan> plans = kernels_.add_matmul(emitter_.source(), matmul, epilogue);
  llvm::Value* outcome = builder.getInt32(cuda::with_epilogue);
  if (plans.empty()) {
    kernels_.interrupt();
    outcome = call_cublas(matmul, epilogue);
  } else if (matmul.operands[0]->type.dtype != matmul.operands[1]->type.dtype) {
    follow(matmul, plans);
  } else {
    const std::vector<Size>& shape = matmul.made_type().shape;
    llvm::Value* is_thin = builder.CreateICmpSLE(
        sizes_.size(ir::product(std::span(shape).first(shape.size() - 1))),
        builder.CreateLoad(builder.getInt64Ty(),
                           launcher_field(offsetof(cuda::Launcher, thin_rows))));
    llvm::Value* own = outcome;
    outcome = emit_choice(
        builder, builder.CreateAnd(is_thin, allows(plans.front())),
        [&] {
          emitter_.conditionally([&] { follow(matmul, plans); });
          return own;
        },
        [&] {
          emitter_.conditionally([&] { outcome = call_cublas(matmul, epilogue); });
          return outcome;
        });
  }
  epilogue_ = epilogue.operation;
  outcome_ = emitter_.keep(outcome);
}

llvm::Value* Launches::call_cublas(const ir::Operation& matmul,
                                   const analysis::Epilogue& epilogue) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  Words words{emitter_.integer(static_cast<std::int64_t>(matmul.made_type().dtype)),
              emitter_.integer((epilogue.bias != nullptr ? cuda::add_bias : 0) |
                               (epilogue.tanh_gelu ? cuda::tanh_gelu : 0)),
              epilogue.bias != nullptr ? emitter_.data(*epilogue.bias) : emitter_.null()};
  std::ranges::copy(matmul_words(emitter_, matmul), std::back_inserter(words));
  llvm::Value* outcome = emitter_.call("hostjit_cuda_matmul", builder.getInt32Ty(),
                                       {emitter_.context(), emitter_.argument_block(words)});
  emitter_.fail_if(builder.CreateIsNeg(outcome), "matmul failed");
  interface_.has_matmuls = true;
  return outcome;
}

void Launches::branch(llvm::Value* condition, llvm::BasicBlock* next,
                      const std::function<void()>& body) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  llvm::BasicBlock* taken = emitter_.new_block("taken");
  llvm::BasicBlock* passed = emitter_.new_block("passed");
  builder.CreateCondBr(condition, taken, passed,
                       llvm::MDBuilder(builder.getContext()).createLikelyBranchWeights());
  builder.SetInsertPoint(taken);
  emitter_.conditionally(body);
  builder.CreateBr(next);
  builder.SetInsertPoint(passed);
}

void Launches::launch_kernels(const ir::Operation& operation) {
  const std::vector<GpuPlan> plans = kernels_.add(emitter_.source(), operation);
  follow(operation, plans);
  if (std::ranges::none_of(plans, [](const GpuPlan& plan) {
        return !plan.launches.empty() && plan.launches.back().may_be_chained;
      })) {
    kernels_.interrupt();
  }
}

void Launches::follow(const ir::Operation& operation, std::span<const GpuPlan> plans) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const std::int64_t code = add_kernel_failures(operation);
  // Only a tensor that repeats its elements can have more than 64 bits count, which grids do not
  // check.
  analysis::for_each_read(operation, [&](const ir::Value& read) {
    if (std::ranges::count(read.type.strides, ir::Size(0)) > 0) {
      emitter_.size(read.type.element_count());
    }
  });
  const auto take = [&](const GpuPlan& plan) {
    for (const GpuLaunch& each : plan.launches) {
      launch(operation, each, code);
    }
  };
  if (plans.size() == 1) {
    return take(plans.front());
  }
  llvm::BasicBlock* next = emitter_.new_block("next");
  emitter_.conditionally([&] {
    for (const GpuPlan& plan : plans.first(plans.size() - 1)) {
      branch(allows(plan), next, [&] { take(plan); });
    }
    take(plans.back());
  });
  builder.CreateBr(next);
  builder.SetInsertPoint(next);
}

llvm::Value* Launches::allows(const GpuPlan& plan) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  // One test for each alignment, on all of its addresses or-ed together.
  std::map<std::int64_t, llvm::Value*> addresses;
  for (const auto& [tensor, bytes] : plan.aligned) {
    if (is_known_aligned(*tensor, bytes)) {
      continue;
    }
    llvm::Value* address = builder.CreatePtrToInt(emitter_.data(*tensor), builder.getInt64Ty());
    llvm::Value*& all = addresses[bytes];
    all = all != nullptr ? builder.CreateOr(all, address) : address;
  }
  Words conditions;
  conditions.reserve(addresses.size() + 1);
  for (const auto& [bytes, all] : addresses) {
    conditions.push_back(builder.CreateIsNull(builder.CreateAnd(all, emitter_.integer(bytes - 1))));
  }
  conditions.push_back(sizes_.all_at_most(plan.at_most));
  return builder.CreateAnd(conditions);
}

std::int64_t Launches::add_kernel_failures(const ir::Operation& operation) {
  std::vector<Failure>& failures = interface_.kernel_failures;
  const std::int64_t code = 4 * std::ssize(failures);
  const auto indexing = failure_for(emitter_.source(), operation, runtime::index_out_of_range);
  const auto division = failure_for(emitter_.source(), operation, runtime::division_by_zero);
  if (const auto& either = indexing ? indexing : division) {
    failures.push_back(*either);
    failures.push_back(division.value_or(*either));
  }
  return code;
}

llvm::Value* Launches::launcher_field(std::size_t offset) {
  return emitter_.context_field(offsetof(runtime::Context, gpu) + offset);
}

void Launches::launch(const ir::Operation& operation, const GpuLaunch& launch, std::int64_t code) {
  llvm::IRBuilder<>& builder = emitter_.builder();
  const std::string& name = kernels_.names()[launch.kernel];
  if (interface_.kernel_names[operation.id].empty()) {
    interface_.kernel_names[operation.id] = name;
  }
  const auto issue = [&](llvm::Value* blocks) {
    Words words;
    words.reserve(launch.arguments.size() + 3);
    for (const kernel::Argument& argument : launch.arguments) {
      const auto* size = std::get_if<ir::Size>(&argument);
      words.push_back(size != nullptr ? sizes_.size(*size) : word_of(emitter_, argument));
    }
    const auto address = [&](std::size_t offset) {
      return builder.CreateLoad(builder.getPtrTy(), launcher_field(offset));
    };
    if (launch.uses_scratch) {
      words.push_back(address(offsetof(cuda::Launcher, scratch)));
    }
    if (launch.may_fail) {
      words.insert(words.end(),
                   {address(offsetof(cuda::Launcher, status)), emitter_.integer(code)});
    }
    llvm::Value* status = emitter_.call(
        "hostjit_cuda_launch", builder.getInt32Ty(),
        {emitter_.context(), emitter_.integer(static_cast<std::int64_t>(kernels_.enter(launch))),
         blocks, emitter_.integer(launch.threads), emitter_.argument_block(words)});
    emitter_.fail_if(builder.CreateIsNotNull(status),
                     "the kernel " + name + " could not be launched");
  };
  if (const auto blocks = launch.blocks.constant()) {
    if (*blocks > 0) {
      issue(emitter_.integer(std::min(*blocks, cuda::max_blocks)));
    }
    return;
  }
  llvm::Value* blocks = sizes_.size(min(launch.blocks, cuda::max_blocks));
  llvm::BasicBlock* next = emitter_.new_block("next");
  branch(builder.CreateICmpSGT(blocks, emitter_.integer(0)), next, [&] { issue(blocks); });
  builder.CreateBr(next);
  builder.SetInsertPoint(next);
}

void Launches::move_element(const char* symbol, DType dtype, llvm::Value* host,
                            llvm::Value* device) {
  llvm::Value* status =
      emitter_.call(symbol, emitter_.builder().getInt32Ty(),
                    {emitter_.context(), host, device, emitter_.integer(size_of(dtype))});
  emitter_.fail_if(emitter_.builder().CreateIsNotNull(status),
                   "an element could not be moved between the host and the GPU");
}

llvm::Value* Launches::read(DType dtype, llvm::Value* address) {
  kernels_.interrupt();
  llvm::Value* host = emitter_.argument_block({}, 1);
  move_element("hostjit_cuda_read", dtype, host, address);
  return host;
}

void Launches::write(DType dtype, llvm::Value* address,
                     const std::function<void(llvm::Value*)>& fill) {
  llvm::Value* host = emitter_.argument_block({}, 1);
  fill(host);
  move_element("hostjit_cuda_write", dtype, host, address);
}

}  // namespace hostjit::jit::host
