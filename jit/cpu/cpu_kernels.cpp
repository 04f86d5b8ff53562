#include "jit/cpu/cpu_kernels.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Target/TargetMachine.h>

#include "jit/cpu/convolutions.hpp"
#include "jit/cpu/loop_nest.hpp"
#include "runtime/cpu/matmul/method.hpp"

namespace hostjit::jit {
namespace {

kernel::CpuTarget describe(const llvm::TargetMachine& machine) {
  if (machine.getTargetTriple().isAArch64()) {
    return {.converts_f16 = true};
  }
  if (!machine.getTargetTriple().isX86()) {
    return {};
  }
  const auto has = [&](const char* features) {
    return machine.getMCSubtargetInfo()->checkFeatures(features);
  };
  if (has("+avx512f,+avx512bw,+avx512dq,+avx512vl")) {
    return {.vector_bytes = 64, .least_masked_bytes = 1, .converts_f16 = true};
  }
  if (has("+avx")) {
    return {.vector_bytes = 32, .least_masked_bytes = 4, .converts_f16 = has("+f16c")};
  }
  return {};
}

llvm::Function* new_function(llvm::Module& module, const kernel::CpuTarget& target,
                             const kernel::Kernel& kernel, const std::string& name) {
  llvm::Type* word = llvm::Type::getInt64Ty(module.getContext());
  llvm::Type* pointer = llvm::PointerType::getUnqual(module.getContext());
  const std::array parameters{pointer, word, word, word, word, pointer, word};
  auto* type =
      llvm::FunctionType::get(llvm::Type::getInt32Ty(module.getContext()),
                              llvm::ArrayRef(parameters).take_front(kernel.matmul ? 7 : 3), false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  // Without these, LLVM splits 512-bit vectors on the processors that it tunes for 256.
  const std::string bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("min-legal-vector-width", bits);
  function->addFnAttr("prefer-vector-width", bits);
  return function;
}

// Whether a matmul's sums can be made where they belong, with no epilogue.
bool sums_in_place(const kernel::Kernel& kernel) {
  const std::int64_t columns = kernel.extents.back().constant().value_or(1);
  return kernel.matmul && kernel.matmul->window == nullptr && kernel.nodes.size() == 1 &&
         kernel.stores.size() == 1 && columns % 16 == 0 &&
         kernel.stores[0].access.strides == ir::Type::dense(DType::f32, kernel.extents).strides;
}

// The fields of a `runtime::Matmul`, and its axes, of which there is at least one.
std::vector<kernel::Argument> matmul_words(const kernel::Kernel& kernel,
                                           const kernel::Matmul& matmul, ir::Size epilogue_work) {
  const auto rank = static_cast<std::int64_t>(kernel.kept_count - 1);
  std::vector<kernel::Argument> words{matmul.a.tensor, matmul.b.tensor,
                                      kernel.stores[0].access.tensor};
  const auto append = [&](std::initializer_list<ir::Size> sizes) {
    words.insert(words.end(), sizes.begin(), sizes.end());
  };
  const Quantized layout = matmul.quantized.value_or(Quantized());
  append({static_cast<std::int64_t>(matmul.b.tensor->type.dtype),
          static_cast<std::int64_t>(layout.format), layout.group,
          static_cast<std::int64_t>(runtime::matmul::method_named(matmul.method)),
          matmul.b.tensor->is(ir::Opcode::pack) ? 1 : 0, kernel.extents.back(), matmul.terms,
          matmul.a_term_stride, matmul.b_term_stride, matmul.b.strides.back(), epilogue_work,
          std::max<std::int64_t>(rank, 1)});
  for (kernel::Axis axis = 0; axis + 1 < kernel.kept_count; ++axis) {
    append({kernel.extents[axis], matmul.a.strides[axis], matmul.b.strides[axis]});
  }
  if (rank == 0) {
    append({1, 0, 0});
  }
  return words;
}

}  // namespace

CpuKernels::CpuKernels(llvm::Module& module, const llvm::TargetMachine& machine)
    : module_(module), target_(describe(machine)) {}

KernelCall CpuKernels::add(const ir::Function& function, const ir::Operation& operation) {
  try {
    return add(kernel::lower(function, operation));
  } catch (const ir::SizeError& error) {
    function.fail(operation.location, error.what());
  }
}

KernelCall CpuKernels::add(const kernel::Kernel& kernel) {
  const kernel::CpuSchedule schedule = kernel::schedule_for_cpu(kernel, target_);
  KernelCall call{.items = schedule.items,
                  .work_per_item = schedule.work_per_item,
                  .may_fail = kernel.may_fail(),
                  .scratch_words = schedule.scratch_words};
  if (kernel.matmul && kernel.matmul->window != nullptr) {
    call.routine = "hostjit_convolution";
    call.arguments = convolution_words(*kernel.matmul->window, schedule.work_per_item);
  } else if (kernel.matmul) {
    call.routine = "hostjit_matmul";
    call.arguments = matmul_words(kernel, *kernel.matmul, schedule.work_per_item);
  }
  if (sums_in_place(kernel)) {
    return call;
  }
  const kernel::Signature signature(kernel);
  std::string& symbol = symbols_[signature.key()];
  if (symbol.empty()) {
    symbol = fmt::format("kernel{}_{}", count() - 1, kernel::summarize(kernel));
    KernelFrame frame(*new_function(module_, target_, kernel, symbol), kernel, schedule, signature,
                      target_);
    emit_loop_nest(frame);
  }
  call.symbol = symbol;
  std::ranges::copy(signature.arguments(), std::back_inserter(call.arguments));
  return call;
}

}  // namespace hostjit::jit
