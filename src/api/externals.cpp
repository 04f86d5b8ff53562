#include "api/externals.hpp"

#include <fmt/format.h>

#include "api/program_access.hpp"

namespace hostjit {

Externals::Externals(const ir::Function& function, const Options& options) {
  for (const ir::Operation& operation : function.operations()) {
    if (operation.callee == nullptr) {
      continue;
    }
    const std::string& name = operation.callee->name();
    Binding& binding = bindings_.try_emplace(name, Binding{operation.callee}).first->second;
    require_same(function, operation.location, *binding.declaration, *operation.callee);
    if (operation.opcode == ir::Opcode::launch) {
      function.fail(operation.location, "launch needs a CUDA device, and the jit engine");
    }
    if (!binding.function) {
      const auto found = options.functions.find(name);
      if (found == options.functions.end() || !found->second) {
        function.fail(operation.location,
                      fmt::format("no function named '{}' was given to compile", name));
      }
      binding.function = found->second;
      binding.parameters = describe_parameters(*operation.callee->signature);
    }
  }
}

}  // namespace hostjit
