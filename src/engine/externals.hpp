// The embedder's functions and kernels, bound by name to what a program declares.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "hostjit/executable.hpp"
#include "ir/declaration.hpp"

namespace hostjit {

class LoadedKernel;

class Externals {
 public:
  struct Binding {
    std::shared_ptr<const ir::Declaration> declaration;
    ExternalFunction function;
    std::vector<Parameter> parameters;
    std::shared_ptr<LoadedKernel> kernel;
  };

  // Throws a `ProgramError` at the first `call` or `launch` that the options give nothing for.
  Externals(const ir::Function& function, const Options& options);

  const Binding& operator[](std::string_view name) const { return bindings_.find(name)->second; }

 private:
  std::map<std::string, Binding, std::less<>> bindings_;
};

}  // namespace hostjit
