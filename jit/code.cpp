#include "jit/code.hpp"

#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/log.hpp"
#include "base/panels.hpp"
#include "jit/cpu/cpu_kernels.hpp"
#include "jit/gpu/gpu_kernels.hpp"
#include "jit/host/lowering.hpp"
#include "jit/objects.hpp"
#include "jit/session.hpp"
#include "runtime/exit.hpp"

namespace hostjit::jit {
namespace {

// A function as LLVM IR. Host code and kernels are apart, since they deserve different effort.
class Modules {
 public:
  Modules(const ir::Function& function, AllocaLowering alloca_lowering, int gpu_architecture,
          Interface& interface) {
    kernel_generator.prepare(host);
    kernel_generator.prepare(kernels);
    if (gpu_architecture != 0) {
      gpu = std::make_unique<GpuKernels>(gpu_architecture);
      host_effort = lower_host_function(function, alloca_lowering, host, gpu.get(), interface);
      interface.kernel_count = std::ssize(gpu->names());
      interface.gpu_kernels = gpu->table();
    } else {
      CpuKernels emitter(kernels, kernel_generator.machine());
      host_effort = lower_host_function(function, alloca_lowering, host, &emitter, interface);
      interface.kernel_count = emitter.count();
    }
#ifndef NDEBUG
    verify();
#endif
  }

  void verify() const {
    std::string faults;
    llvm::raw_string_ostream stream(faults);
    if (llvm::verifyModule(host, &stream) || llvm::verifyModule(kernels, &stream)) {
      throw std::logic_error("invalid LLVM IR: " + faults);
    }
  }

  llvm::LLVMContext context;
  llvm::Module host{"host", context};
  llvm::Module kernels{"kernels", context};
  std::unique_ptr<GpuKernels> gpu;  // in place of `kernels`
  CodeGenerator kernel_generator{Effort::full};
  Effort host_effort = Effort::quick;
};

}  // namespace

Code::Code(const ir::Function& function, AllocaLowering alloca_lowering, int gpu_architecture,
           int threads, bool is_observed) {
  const runtime::ExitDelay delay;
  delay.require();
  auto objects = std::make_unique<LoadedObjects>();
  interface_.is_observed = is_observed;
  PhaseTimer timer;
  Modules modules(function, alloca_lowering, gpu_architecture, interface_);
  timer.lap("emit LLVM IR");
  PanelMemory memory;
  for (const auto& [weight, dim] : std::exchange(interface_.constants, {})) {
    const std::optional<Tensor> resident =
        gpu_architecture != 0 ? weight->resident() : std::nullopt;
    interface_.weights.push_back(resident ? *resident
                                 : dim    ? weight->packed(*dim, memory)
                                          : weight->dense());
  }
  timer.lap("pack weights");
  for (const std::string& object : make_objects(modules.host, modules.host_effort, modules.kernels,
                                                modules.kernel_generator, threads)) {
    objects->add(llvm::MemoryBuffer::getMemBufferCopy(object));
  }
  timer.lap("generate code");
  if (interface_.kernel_count > 0 && modules.gpu != nullptr) {
    interface_.ptx = modules.gpu->ptx();
    timer.lap("generate PTX");
  }
  entry_ = reinterpret_cast<runtime::Entry>(objects->address_of(entry_symbol));
  objects_ = std::move(objects);
  timer.lap("link");
}

Code::~Code() {
  const runtime::ExitDelay delay;
  const std::unique_ptr<LoadedObjects> unloaded = delay ? std::move(objects_) : nullptr;
  // Otherwise they go with the process.
  std::ignore = objects_.release();
}

runtime::Kernel Code::kernel(const std::string& name) const {
  const runtime::ExitDelay delay;
  delay.require();
  return reinterpret_cast<runtime::Kernel>(objects_->address_of(name));
}

std::string emit(const ir::Function& function, AllocaLowering alloca_lowering, CodeFormat format,
                 int gpu_architecture) {
  const runtime::ExitDelay delay;
  delay.require();
  Interface interface;
  Modules modules(function, alloca_lowering, gpu_architecture, interface);
  modules.verify();
  if (format == CodeFormat::ptx) {
    return modules.gpu->ptx();
  }
  if (format == CodeFormat::assembly) {
    return CodeGenerator(modules.host_effort).assembly(modules.host) +
           (modules.gpu != nullptr ? modules.gpu->ptx()
                                   : modules.kernel_generator.assembly(modules.kernels));
  }
  // As one module, which LLVM's own tools can read.
  if (llvm::Linker::linkModules(modules.host, llvm::CloneModule(modules.kernels))) {
    throw std::logic_error("the host code and its kernels do not link");
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  modules.host.print(stream, nullptr);
  return modules.gpu != nullptr ? text + modules.gpu->llvm_text() : text;
}

}  // namespace hostjit::jit
