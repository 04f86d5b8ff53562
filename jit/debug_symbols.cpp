#include "jit/debug_symbols.hpp"

#include <llvm/ExecutionEngine/Orc/Debugging/ELFDebugObjectPlugin.h>
#include <llvm/ExecutionEngine/Orc/Debugging/PerfSupportPlugin.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/TargetProcess/JITLoaderPerf.h>

#include <cstdlib>

#include "hostjit/error.hpp"

namespace hostjit::jit {

void announce_symbols(llvm::orc::ObjectLinkingLayer& linker) {
  namespace orc = llvm::orc;
  const char* setting = std::getenv("HOSTJIT_SYMBOLS");
  llvm::SmallVector<llvm::StringRef, 2> tools;
  llvm::StringRef(setting).split(tools, ',', -1, false);
  orc::ExecutionSession& session = linker.getExecutionSession();
  for (const llvm::StringRef tool : tools) {
    if (tool.trim().equals_insensitive("gdb")) {
      llvm::Error error = llvm::Error::success();
      auto plugin = std::make_shared<orc::ELFDebugObjectPlugin>(session, false, true, error);
      if (error) {
        throw Error("LLVM: " + llvm::toString(std::move(error)));
      }
      linker.addPlugin(std::move(plugin));
    } else if (tool.trim().equals_insensitive("perf")) {
      linker.addPlugin(std::make_shared<orc::PerfSupportPlugin>(
          session.getExecutorProcessControl(),
          orc::ExecutorAddr::fromPtr(llvm_orc_registerJITLoaderPerfStart),
          orc::ExecutorAddr::fromPtr(llvm_orc_registerJITLoaderPerfEnd),
          orc::ExecutorAddr::fromPtr(llvm_orc_registerJITLoaderPerfImpl), false, false));
    } else {
      throw Error("HOSTJIT_SYMBOLS may name gdb and perf, but names '" + tool.str() + "'");
    }
  }
}

}  // namespace hostjit::jit
