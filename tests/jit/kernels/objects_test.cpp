#include "jit/objects.hpp"

#include <doctest/doctest.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>

#include <cstdlib>

#include "api/folder.hpp"

namespace hostjit::test {
namespace {

// As when machines share a home folder.
TEST_CASE_FIXTURE(Folder, "a processor with other features has cache entries of its own") {
  const std::string setting =
      std::getenv("HOSTJIT_CACHE") != nullptr ? std::getenv("HOSTJIT_CACHE") : "1";
  setenv("HOSTJIT_CACHE", "1", 1);
  setenv("HOSTJIT_CACHE_DIR", path.c_str(), 1);
  jit::CodeGenerator generator(jit::Effort::full);
  auto& machine = const_cast<llvm::TargetMachine&>(generator.machine());
  const std::string own = machine.getTargetFeatureString().str();
  const auto files_after = [&](const std::string& features) {
    llvm::LLVMContext context;
    llvm::Module host("host", context);
    llvm::Module kernels("kernels", context);
    generator.prepare(host);
    machine.setTargetFeatureString(features);
    jit::make_objects(host, jit::Effort::quick, kernels, generator, 1);
    return names().size();
  };
  const std::size_t first = files_after(own);
  CHECK(files_after(own + ",+another") == first + 1);
  CHECK(files_after(own) == first + 1);
  setenv("HOSTJIT_CACHE", setting.c_str(), 1);
  unsetenv("HOSTJIT_CACHE_DIR");
}

}  // namespace
}  // namespace hostjit::test
