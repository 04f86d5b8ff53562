// Tells gdb and perf the names and the places of compiled code.
#pragma once

namespace llvm::orc {
class ObjectLinkingLayer;
}

namespace hostjit::jit {

// Does nothing unless HOSTJIT_SYMBOLS names `gdb`, `perf` or both, with a comma between them.
void announce_symbols(llvm::orc::ObjectLinkingLayer& linker);

}  // namespace hostjit::jit
