#include "jit/session.hpp"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Support/SmallVectorMemoryBuffer.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <array>
#include <atomic>
#include <mutex>

#include "base/log.hpp"
#include "hostjit/error.hpp"
#include "jit/code.hpp"
#include "jit/debug_symbols.hpp"
#include "runtime/abi.hpp"
#include "runtime/caller.hpp"
#include "runtime/cpu/isa.hpp"
#include "runtime/cpu/sort.hpp"

namespace hostjit::jit {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) {
    throw Error("LLVM: " + llvm::toString(std::move(error)));
  }
}

template <typename T>
T check(llvm::Expected<T> expected) {
  check(expected.takeError());
  return std::forward<T>(*expected);
}

orc::JITTargetMachineBuilder host_target() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  orc::JITTargetMachineBuilder target = check(orc::JITTargetMachineBuilder::detectHost());
  if (const runtime::Isa isa = runtime::isa(); isa != runtime::processor_isa()) {
    // By `Isa`; none is lowered to the last.
    constexpr std::array processors{"x86-64", "x86-64-v3", "x86-64-v4", "cascadelake"};
    target.setCPU(processors.at(static_cast<std::size_t>(isa))).setFeatures("");
  }
  target.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  return target;
}

// Puts an object's constants in the pages of its code. Otherwise the two alternate in the address
// space, each a mapping of its own, and Linux allows a process only 65,530.
class JoinConstants : public orc::ObjectLinkingLayer::Plugin {
  void modifyPassConfig(orc::MaterializationResponsibility& /*task*/,
                        llvm::jitlink::LinkGraph& /*graph*/,
                        llvm::jitlink::PassConfiguration& passes) override {
    passes.PostPrunePasses.emplace_back([](llvm::jitlink::LinkGraph& graph) {
      using llvm::operator|;
      for (llvm::jitlink::Section& section : graph.sections()) {
        if (section.getMemProt() == orc::MemProt::Read) {
          section.setMemProt(orc::MemProt::Read | orc::MemProt::Exec);
        }
      }
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility& /*task*/) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib& /*library*/,
                                      orc::ResourceKey /*key*/) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib& /*library*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}
};

struct Session {
  Session() : target(host_target()) {
    // With concurrent compilation, ORC would start a thread for each link and wait for it.
    jit = check(orc::LLJITBuilder()
                    .setJITTargetMachineBuilder(target)
                    .setPlatformSetUp(orc::setUpInactivePlatform)
                    .setSupportConcurrentCompilation(false)
                    .create());
    if (auto* linker = llvm::dyn_cast<orc::ObjectLinkingLayer>(&jit->getObjLinkingLayer())) {
      linker->addPlugin(std::make_shared<JoinConstants>());
      announce_symbols(*linker);
    }
    // A failure to link also comes back from the lookup that caused it.
    jit->getExecutionSession().setErrorReporter(
        [](llvm::Error error) { log_warning(llvm::toString(std::move(error))); });
    orc::SymbolMap symbols;
    const auto define = [&](const char* name, auto* function) {
      symbols[jit->mangleAndIntern(name)] = {
          orc::ExecutorAddr::fromPtr(function),
          llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
    };
    define("hostjit_parallel_for", runtime::hostjit_parallel_for);
    define("hostjit_matmul", runtime::hostjit_matmul);
    define("hostjit_quantize", runtime::hostjit_quantize);
    define("hostjit_quantized_lookup", runtime::hostjit_quantized_lookup);
    define("hostjit_convolution", runtime::hostjit_convolution);
    define("hostjit_pack_filters", runtime::hostjit_pack_filters);
    define("hostjit_lapack", runtime::hostjit_lapack);
    define("hostjit_argsort", runtime::hostjit_argsort);
    define("hostjit_attention", runtime::hostjit_attention);
    define("hostjit_arena", runtime::hostjit_arena);
    define("hostjit_alloc", runtime::hostjit_alloc);
    define("hostjit_alloc_pooled", runtime::hostjit_alloc_pooled);
    define("hostjit_alloc_result", runtime::hostjit_alloc_result);
    define("hostjit_poll", runtime::hostjit_poll);
    define("hostjit_observe", runtime::hostjit_observe);
    define("hostjit_call_external", runtime::hostjit_call_external);
    define("hostjit_launch_external", runtime::hostjit_launch_external);
    define("hostjit_communicate", runtime::hostjit_communicate);
    define("hostjit_retain", runtime::hostjit_retain);
    define("hostjit_release", runtime::hostjit_release);
    define("hostjit_view_strides", runtime::hostjit_view_strides);
    define("hostjit_stream_for", runtime::hostjit_stream_for);
    define("hostjit_await_turn", runtime::hostjit_await_turn);
    define("hostjit_pass_turn", runtime::hostjit_pass_turn);
    define("hostjit_cuda_matmul", runtime::cuda::hostjit_cuda_matmul);
    define("hostjit_cuda_launch", runtime::cuda::hostjit_cuda_launch);
    define("hostjit_cuda_read", runtime::cuda::hostjit_cuda_read);
    define("hostjit_cuda_write", runtime::cuda::hostjit_cuda_write);
    orc::JITDylib& process = *jit->getProcessSymbolsJITDylib();
    check(process.define(orc::absoluteSymbols(std::move(symbols))));
    // The embedder may have loaded this library, and with it libm, out of the global scope.
    process.addGenerator(check(orc::DynamicLibrarySearchGenerator::Load("libm.so.6", '\0')));
  }

  orc::JITTargetMachineBuilder target;
  std::unique_ptr<orc::LLJIT> jit;
  std::atomic<std::uint64_t> libraries = 0;
  // ORC may run one thread's link on another, which must not outlast the library it links into.
  std::mutex linking;
  std::mutex lending;
  std::array<std::vector<std::unique_ptr<llvm::TargetMachine>>, 2> idle_machines;  // by effort
};

// Never destroyed: executables may be, in any order, while the process exits.
Session& session() {
  static Session& instance = *new Session;
  return instance;
}

llvm::SmallVector<char, 0> generate(llvm::TargetMachine& machine, llvm::Module& module,
                                    llvm::CodeGenFileType type) {
  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type)) {
    throw Error("LLVM cannot generate code for this machine");
  }
  passes.run(module);
  return bytes;
}

}  // namespace

CodeGenerator::CodeGenerator(Effort effort) : effort_(effort) {
  {
    const std::scoped_lock lock(session().lending);
    auto& idle = session().idle_machines[static_cast<std::size_t>(effort)];
    if (!idle.empty()) {
      machine_ = std::move(idle.back());
      idle.pop_back();
      return;
    }
  }
  orc::JITTargetMachineBuilder target = session().target;
  target.setCodeGenOptLevel(effort == Effort::quick ? llvm::CodeGenOptLevel::None
                                                    : llvm::CodeGenOptLevel::Default);
  machine_ = check(target.createTargetMachine());
}

// NOLINTNEXTLINE(bugprone-exception-escape): the session exists, since the constructor used it
CodeGenerator::~CodeGenerator() {
  const std::scoped_lock lock(session().lending);
  session().idle_machines[static_cast<std::size_t>(effort_)].push_back(std::move(machine_));
}

void CodeGenerator::prepare(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
}

std::unique_ptr<llvm::MemoryBuffer> CodeGenerator::object(llvm::Module& module) {
  return std::make_unique<llvm::SmallVectorMemoryBuffer>(
      generate(*machine_, module, llvm::CodeGenFileType::ObjectFile), module.getName(), false);
}

std::string CodeGenerator::assembly(llvm::Module& module) {
  const llvm::SmallVector<char, 0> text =
      generate(*machine_, module, llvm::CodeGenFileType::AssemblyFile);
  return {text.begin(), text.end()};
}

LoadedObjects::LoadedObjects()
    : library_(&check(session().jit->createJITDylib(std::to_string(session().libraries++)))) {}

// NOLINTNEXTLINE(bugprone-exception-escape): the session exists, since the constructor used it
LoadedObjects::~LoadedObjects() {
  const std::scoped_lock lock(session().linking);
  orc::ExecutionSession& execution = session().jit->getExecutionSession();
  llvm::consumeError(execution.removeJITDylib(*library_));
  execution.getSymbolStringPool()->clearDeadEntries();
}

void LoadedObjects::add(std::unique_ptr<llvm::MemoryBuffer> object) {
  check(session().jit->addObjectFile(*library_, std::move(object)));
}

void* LoadedObjects::address_of(const std::string& symbol) const {
  const std::scoped_lock lock(session().linking);
  return check(session().jit->lookup(*library_, symbol)).toPtr<void*>();
}

HostDescription describe_host() {
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  std::string present;
  for (const char* name :
       {"sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512vl", "neon", "sve"}) {
    if (features.lookup(name)) {
      present += (present.empty() ? "" : " ") + std::string(name);
    }
  }
  return {LLVM_VERSION_STRING, llvm::sys::getHostCPUName().str(), present};
}

}  // namespace hostjit::jit
