// The parts of inspect.hpp that pass a question on to the room that knows.
#include "engine/options.hpp"
#include "engine/program_access.hpp"
#include "hostjit/inspect.hpp"
#include "jit/code.hpp"
#include "passes/pipeline.hpp"
#include "passes/precision.hpp"
#include "runtime/cpu/matmul/blas.hpp"
#include "runtime/cpu/quantized/kernels.hpp"
#include "runtime/cpu/threads.hpp"
#include "runtime/cuda/gpu.hpp"
#include "runtime/fork.hpp"

namespace hostjit {

std::vector<std::string> pass_names() { return passes::pipeline(); }

std::vector<std::string> optional_pass_names() { return passes::optimisations(); }

Program run_passes(const Program& program, std::span<const std::string> passes,
                   const Options& options) {
  const runtime::ForkDelay delay;
  return ProgramAccess::make(passes::run(ProgramAccess::body(at_precision(program, options)),
                                         passes, {}, target_of(options)));
}

std::vector<std::string> quantizable_weights(const Program& program) {
  return passes::quantizable_weights(ProgramAccess::body(program));
}

std::string emit_code(const Program& program, CodeFormat format, const Options& options) {
  const runtime::ForkDelay delay;
  Options chosen = options;
  if (format == CodeFormat::ptx) {
    chosen.device = "cuda";
  }
  return jit::emit(*lower(ProgramAccess::body(at_precision(program, chosen)), chosen),
                   chosen.alloca_lowering, format,
                   target_of(chosen).gpu ? named_architecture(chosen) : 0);
}

std::vector<std::pair<std::string, std::string>> system_info() {
  const jit::HostDescription host = jit::describe_host();
  return {{"hostjit", version()},
          {"LLVM", host.llvm_version},
          {"CPU", host.cpu},
          {"CPU features", host.features},
          {"ISA", std::string(name_of(runtime::isa()))},
          {"int8 kernel", std::string(runtime::matmul::kernel_for(Format::int8).name)},
          {"bf16 kernel", std::string(runtime::matmul::kernel_for(Format::bf16).name)},
          {"threads", std::to_string(runtime::default_threads())},
          {"BLAS", runtime::blas_description()},
          {"GPUs", runtime::cuda::describe_gpus()}};
}

std::string version() { return HOSTJIT_VERSION; }

}  // namespace hostjit
