#include "jit/cpu/cpu_kernels.hpp"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Target/TargetMachine.h>

#include <chrono>
#include <unordered_map>

#include "base/log.hpp"
#include "jit/cpu/loop_nest.hpp"
#include "kernel/packing.hpp"

namespace hostjit::jit {
namespace {

kernel::CpuTarget describe(const llvm::TargetMachine& machine) {
  if (machine.getTargetTriple().isAArch64()) {
    return {.vector_registers = 32, .converts_f16 = true};
  }
  if (!machine.getTargetTriple().isX86()) {
    return {};
  }
  const auto has = [&](const char* features) {
    return machine.getMCSubtargetInfo()->checkFeatures(features);
  };
  if (has("+avx512f,+avx512bw,+avx512dq,+avx512vl")) {
    return {
        .vector_bytes = 64, .vector_registers = 32, .least_masked_bytes = 1, .converts_f16 = true};
  }
  if (has("+avx")) {
    return {.vector_bytes = 32, .least_masked_bytes = 4, .converts_f16 = has("+f16c")};
  }
  return {};
}

}  // namespace

class CpuKernels::State {
 public:
  State(llvm::Module& module, const llvm::TargetMachine& machine)
      : module_(module),
        target_(describe(machine)),
        tiles_(module, target_),
        packer_(panel_bytes(target_)) {}

  KernelCall add(const ir::Function& function, const ir::Operation& operation) {
    kernel::Kernel kernel = kernel::lower(function, operation);
    const ir::Values tables = packer_.read_tied_tables(function, kernel);
    const kernel::CpuSchedule schedule = kernel::schedule_for_cpu(kernel, target_);
    const kernel::Signature signature(kernel);
    auto known = symbols_.find(signature.key());
    if (known == symbols_.end()) {
      known = symbols_.emplace(signature.key(), emit(kernel, schedule, signature)).first;
    }
    KernelCall call{known->second,          signature.arguments(), schedule.items,
                    schedule.work_per_item, kernel.may_fail(),     schedule.scratch_words};
    const auto start = std::chrono::steady_clock::now();
    if (kernel.product) {
      call.arguments[signature.slot(kernel.product->weight)] =
          packer_.pack(kernel.product->weight, kernel.product->transposed);
    }
    for (const ir::Value* table : tables) {
      call.arguments[signature.slot(table)] = packer_.pack(table->producer->weight, true);
    }
    packing_time_ += std::chrono::steady_clock::now() - start;
    return call;
  }

  std::int64_t count() const { return static_cast<std::int64_t>(symbols_.size()); }
  std::chrono::nanoseconds packing_time() const { return packing_time_; }

 private:
  std::string emit(const kernel::Kernel& kernel, const kernel::CpuSchedule& schedule,
                   const kernel::Signature& signature) {
    llvm::LLVMContext& context = module_.getContext();
    llvm::Type* word = llvm::Type::getInt64Ty(context);
    auto* type =
        llvm::FunctionType::get(llvm::Type::getInt32Ty(context),
                                {llvm::PointerType::getUnqual(context), word, word}, false);
    std::string symbol = fmt::format("kernel{}_{}", count(), kernel::summarize(kernel));
    KernelFrame frame(*new_kernel_function(module_, target_, type, symbol), kernel, schedule,
                      signature, target_);
    emit_loop_nest(frame, tiles_);
    return symbol;
  }

  llvm::Module& module_;
  kernel::CpuTarget target_;
  MatmulTiles tiles_;
  kernel::WeightPacker packer_;
  std::chrono::nanoseconds packing_time_{};
  std::unordered_map<std::string, std::string> symbols_;  // by structure
};

CpuKernels::CpuKernels(llvm::Module& module, const llvm::TargetMachine& machine)
    : state_(std::make_unique<State>(module, machine)) {}

CpuKernels::~CpuKernels() = default;

KernelCall CpuKernels::add(const ir::Function& function, const ir::Operation& operation) {
  try {
    return state_->add(function, operation);
  } catch (const ir::SizeError& error) {
    function.fail(operation.location, error.what());
  }
}

std::int64_t CpuKernels::count() const { return state_->count(); }

// Kernels are emitted in the form that code generation wants.
void CpuKernels::finish() { log_time("pack weights", state_->packing_time()); }

}  // namespace hostjit::jit
