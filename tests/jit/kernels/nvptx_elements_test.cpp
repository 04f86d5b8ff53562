// NVPTX has no C library, aborts on intrinsics that it cannot select, and only approximates others.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "jit/common/elements.hpp"

namespace hostjit::jit {
namespace {

using ir::Opcode;
using llvm::Value;

constexpr std::array dtypes{DType::f32, DType::f64, DType::f16, DType::bf16,   DType::i8,
                            DType::u8,  DType::i32, DType::i64, DType::boolean};

// A kernel that replaces the first of two elements with what `compute` makes of them.
void add_kernel(llvm::Module& module, DType from, DType to,
                llvm::function_ref<Value*(llvm::IRBuilder<>&, std::span<Value* const>)> compute) {
  llvm::IRBuilder<> builder(module.getContext());
  auto* kernel = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy(1)}, false),
      llvm::Function::ExternalLinkage, fmt::format("kernel{}", module.size()), module);
  kernel->setCallingConv(llvm::CallingConv::PTX_Kernel);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", kernel));
  llvm::Type* type = memory_type(module.getContext(), from);
  const auto load = [&](unsigned at) {
    return from_memory(
        builder, from,
        builder.CreateLoad(type, builder.CreateConstGEP1_32(type, kernel->getArg(0), at)));
  };
  const std::array operands{load(0), load(1)};
  builder.CreateStore(to_memory(builder, to, compute(builder, operands)), kernel->getArg(0));
  builder.CreateRetVoid();
}

bool takes(const ir::OperationInfo& operation, DType dtype) {
  if (operation.category != ir::Category::elementwise || is_half(dtype) ||
      operation.opcode == Opcode::cast || operation.opcode == Opcode::where) {
    return false;
  }
  if (operation.opcode == Opcode::random_bits) {
    return dtype == DType::i64;
  }
  if (operation.name.starts_with("shift") || operation.promotion == ir::Promotion::bitwise) {
    return !is_float(dtype) &&
           (dtype != DType::boolean || operation.promotion == ir::Promotion::bitwise);
  }
  return operation.promotion == ir::Promotion::floating
             ? is_float(dtype)
             : dtype != DType::boolean || operation.promotion != ir::Promotion::numeric;
}

void add_every_operation(llvm::Module& module) {
  for (const DType dtype : dtypes) {
    for (const DType to : dtypes) {
      add_kernel(module, dtype, to, [&](auto& builder, auto operands) {
        return emit_cast(builder, operands[0], dtype, to);
      });
    }
    for (const ir::OperationInfo& operation : ir::all_operations()) {
      for (const bool approximate : {false, true}) {
        if (takes(operation, dtype) && (!approximate || operation.opcode == Opcode::gelu)) {
          const bool compares = operation.promotion == ir::Promotion::comparison;
          add_kernel(
              module, dtype, compares ? DType::boolean : dtype, [&](auto& builder, auto operands) {
                return emit_element(builder, {operation.opcode, dtype, approximate}, operands);
              });
        }
      }
    }
  }
}

// HOSTJIT_ELEMENTS_PTX names a file for the text, for ptxas to read.
TEST_CASE("every element operation becomes PTX that is exact and needs nothing from outside") {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  REQUIRE(target != nullptr);
  const std::unique_ptr<llvm::TargetMachine> machine(
      target->createTargetMachine(triple, "sm_80", "", {}, std::nullopt));
  llvm::LLVMContext context;
  llvm::Module module("elements", context);
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  add_every_operation(module);
  REQUIRE(!llvm::verifyModule(module, &llvm::errs()));

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager passes;
  REQUIRE(
      !machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile));
  passes.run(module);
  // Without a rounding mode, the driver may fuse a product with a sum.
  for (const char* text : {".extern", ".approx", ".ftz", "div.full", "mul.f32", "mul.f64"}) {
    CAPTURE(text);
    CHECK(!ptx.str().contains(text));
  }
  for (const char* text : {"cvt.f32.f16", "cvt.rn.f16.f32", "cvt.rn.bf16.f32", "fma.rn.f64"}) {
    CAPTURE(text);
    CHECK(ptx.str().contains(text));
  }
  if (const char* path = std::getenv("HOSTJIT_ELEMENTS_PTX")) {
    std::ofstream(path) << ptx.c_str();
  }
}

}  // namespace
}  // namespace hostjit::jit
