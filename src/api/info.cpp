// The parts of inspect.hpp that pass a question on to the room that knows.
#include "api/options.hpp"
#include "api/program_access.hpp"
#include "hostjit/inspect.hpp"
#include "jit/code.hpp"
#include "passes/pipeline.hpp"
#include "runtime/cpu/blas.hpp"
#include "runtime/cpu/threads.hpp"

namespace hostjit {

std::vector<std::string> pass_names() { return passes::pipeline(); }

std::vector<std::string> optional_pass_names() { return passes::optimisations(); }

Program run_passes(const Program& program, std::span<const std::string> passes) {
  return ProgramAccess::make(passes::run(ProgramAccess::body(program), passes));
}

std::string emit_code(const Program& program, CodeFormat format, const Options& options) {
  return jit::emit(*lower(ProgramAccess::body(program), options), options.alloca_lowering, format);
}

std::vector<std::pair<std::string, std::string>> system_info() {
  const jit::HostDescription host = jit::describe_host();
  return {{"hostjit", version()},
          {"LLVM", host.llvm_version},
          {"CPU", host.cpu},
          {"CPU features", host.features},
          {"threads", std::to_string(runtime::default_threads())},
          {"BLAS", runtime::blas_description()},
          {"GPUs", "none: this build has no CUDA back end"}};
}

std::string version() { return HOSTJIT_VERSION; }

}  // namespace hostjit
