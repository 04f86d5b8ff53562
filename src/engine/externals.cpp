#include "engine/externals.hpp"

#include <fmt/format.h>

#include "engine/external_kernel.hpp"
#include "engine/gpu_function.hpp"
#include "engine/program_access.hpp"
#include "hostjit/device.hpp"

namespace hostjit {
namespace {

ExternalFunction find_function(const ir::Function& function, const ir::Operation& call,
                               const Options& options) {
  const auto found = options.functions.find(call.callee->name());
  if (found == options.functions.end() || !found->second) {
    function.fail(call.location,
                  fmt::format("no function named '{}' was given to compile", call.callee->name()));
  }
  return found->second;
}

std::shared_ptr<LoadedKernel> load_kernel(const ir::Function& function, const ir::Operation& launch,
                                          const Options& options) {
  const Device device = device_named(options.device);
  if (device.is_cpu() || options.engine != Engine::jit) {
    function.fail(launch.location, "launch needs a CUDA device, and the jit engine");
  }
  const std::string& name = launch.callee->name();
  const auto found = options.kernels.find(name);
  if (found == options.kernels.end()) {
    function.fail(launch.location, fmt::format("no kernel named '{}' was given to compile", name));
  }
  runtime::cuda::Gpu& gpu = open_gpu(device);
  try {
    return std::make_shared<LoadedKernel>(gpu, found->second, *launch.callee);
  } catch (const Error& error) {
    function.fail(launch.location, fmt::format("@{} cannot be used: {}", name, error.what()));
  }
}

}  // namespace

Externals::Externals(const ir::Function& function, const Options& options) {
  for (const ir::Operation& operation : function.operations()) {
    if (operation.callee == nullptr) {
      continue;
    }
    Binding& binding =
        bindings_.try_emplace(operation.callee->name(), Binding{operation.callee}).first->second;
    require_same(function, operation.location, *binding.declaration, *operation.callee);
    if (operation.opcode == ir::Opcode::launch && binding.kernel == nullptr) {
      binding.kernel = load_kernel(function, operation, options);
    } else if (operation.opcode == ir::Opcode::call && !binding.function) {
      binding.function = find_function(function, operation, options);
      binding.parameters = describe_parameters(*operation.callee->signature);
    }
  }
}

}  // namespace hostjit
