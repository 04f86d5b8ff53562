#include "jit/gpu/target.hpp"

#include <fmt/format.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <algorithm>
#include <string_view>

#include "hostjit/error.hpp"

namespace hostjit::jit::gpu {
namespace {

constexpr const char* triple_name = "nvptx64-nvidia-cuda";
// The first whose lanes synchronise one by one, as the shuffles and barriers here assume.
constexpr int oldest_architecture = 70;
constexpr int newest_conceivable = 999;

const llvm::Target& nvptx() {
  static const llvm::Target* const target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    const llvm::Target* found =
        llvm::TargetRegistry::lookupTarget(llvm::Triple(triple_name), error);
    return found != nullptr ? found : throw Error("LLVM: " + error);
  }();
  return *target;
}

// LLVM only warns of a name that it does not know.
std::string processor_for(int architecture) {
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      nvptx().createMCSubtargetInfo(llvm::Triple(triple_name), "", ""));
  for (int each = std::min(architecture, newest_conceivable); each >= oldest_architecture; --each) {
    if (std::string name = fmt::format("sm_{}", each); known->isCPUStringValid(name)) {
      return name;
    }
  }
  throw ProgramError(
      fmt::format("GPU kernels need sm_{} or newer, not sm_{}", oldest_architecture, architecture));
}

bool is_supported(const llvm::Function& declared) {
  // The families of intrinsics that have exact code, each between spaces.
  constexpr std::string_view families =
      " abs arithmetic assume bitreverse bswap ceil copysign ctlz ctpop cttz fabs floor fma fmuladd"
      " fshl fshr is maximum maxnum minimum minnum nearbyint nvvm rint round roundeven smax smin"
      " sqrt trunc uadd umax umin umul usub ";
  const llvm::StringRef family = declared.getName().split('.').second.split('.').first;
  return declared.isIntrinsic() &&
         families.find(" " + family.str() + " ") != std::string_view::npos;
}

}  // namespace

// With the default options no product is fused with a sum, and both get an explicit rounding mode,
// which keeps the assembler from fusing them too.
Target::Target(int architecture)
    : machine_(nvptx().createTargetMachine(llvm::Triple(triple_name), processor_for(architecture),
                                           "", {}, std::nullopt, std::nullopt,
                                           llvm::CodeGenOptLevel::Less)) {}

Target::~Target() = default;

std::string Target::processor() const { return machine_->getTargetCPU().str(); }

void Target::prepare(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
}

// Only tidies up after the emitters: the driver's assembler is a full optimising compiler.
void Target::optimize(llvm::Module& module) const {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.run(module);
}

std::string Target::ptx(llvm::Module& module) const {
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  if (machine_->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile)) {
    throw Error("LLVM cannot generate PTX");
  }
  passes.run(module);
  return std::string(text);
}

std::optional<std::string> find_unsupported(const llvm::Function& kernel) {
  llvm::SmallSetVector<const llvm::Function*, 16> reached;
  reached.insert(&kernel);
  for (std::size_t next = 0; next < reached.size(); ++next) {
    const llvm::Function& function = *reached[next];
    if (function.isDeclaration() && !is_supported(function)) {
      return function.getName().str();
    }
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      // NVPTX has code for it, which is wrong for large quotients.
      if (instruction.getOpcode() == llvm::Instruction::FRem) {
        return instruction.getOpcodeName();
      }
      if (const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) {
        reached.insert(call->getCalledFunction());
      }
    }
  }
  return std::nullopt;
}

}  // namespace hostjit::jit::gpu
