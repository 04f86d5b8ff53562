#include "jit/kernels/rig.hpp"

#include <fmt/format.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <bit>

#include "interp/interpreter.hpp"
#include "jit/cpu/cpu_kernels.hpp"
#include "runtime/abi.hpp"
#include "runtime/cpu/isa.hpp"
#include "text/parser.hpp"

namespace hostjit::testing {
namespace {

std::string replaced(std::string text, std::string_view old, std::string_view replacement) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos;
       at += replacement.size()) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

std::unique_ptr<llvm::TargetMachine> machine_for(const Processor& processor) {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  auto builder = llvm::cantFail(llvm::orc::JITTargetMachineBuilder::detectHost());
  if (!processor.name.empty()) {
    builder = llvm::orc::JITTargetMachineBuilder(
        llvm::Triple(processor.triple.empty() ? llvm::sys::getProcessTriple() : processor.triple));
    builder.setCPU(processor.name);
  }
  builder.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  return llvm::cantFail(builder.createTargetMachine());
}

std::int64_t word_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) {
    return std::bit_cast<std::int64_t>(tensor->data());
  }
  if (const auto* real = std::get_if<double>(&datum)) {
    return std::bit_cast<std::int64_t>(*real);
  }
  return std::holds_alternative<bool>(datum) ? std::int64_t{std::get<bool>(datum)}
                                             : std::get<std::int64_t>(datum);
}

}  // namespace

// The group as written, as one `fused` operation, and as machine code.
struct Compiled {
  Compiled(const Group& group, bool dense, const Processor& processor) {
    std::string prelude = group.views + "\n";
    for (const auto& [name, tensor] : group.weights) {
      prelude += fmt::format("%{0} = constant(name=\"{0}\") : {1}[{2}]\n", name,
                             name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
    }
    const std::string body = replaced(group.body, ";", "\n");
    const ParseOptions options{.weights = group.weights};
    plain = text::parse(fmt::format("func @f({}) {{\n{}{}\nreturn {}\n}}", group.parameters,
                                    prelude, body, group.results),
                        options);
    std::string parameters = group.parameters;
    std::vector<std::string> outs;
    for (const ir::Value* result : plain->body().terminator().operands) {
      outs.push_back(fmt::format("%out{}", outs.size()));
      parameters += fmt::format(", inout {}: {}", outs.back(), plain->to_string(result->type));
    }
    fused = text::parse(
        fmt::format("func @f({}) {{\n{}fused(out=[{}]) {{\n{}\nyield {}\n}}\nreturn\n}}",
                    dense ? replaced(parameters, "]", "] dense") : parameters, prelude,
                    fmt::join(outs, ", "), body, group.results),
        options);
    generate(*machine_for(processor), *machine_for(processor.imitated ? Processor{} : processor));
  }

  void generate(const llvm::TargetMachine& model, llvm::TargetMachine& machine) {
    llvm::LLVMContext context;
    llvm::Module module("kernels", context);
    module.setTargetTriple(machine.getTargetTriple());
    module.setDataLayout(machine.createDataLayout());
    jit::CpuKernels kernels(module, model);
    call = kernels.add(*fused, **(fused->body().operations.rbegin() + 1));
    if (llvm::verifyModule(module, &llvm::errs())) {
      throw std::logic_error("the kernel is not valid LLVM IR");
    }
    object = llvm::cantFail(llvm::orc::SimpleCompiler(machine)(module));
  }

  std::unique_ptr<ir::Function> plain;
  std::unique_ptr<ir::Function> fused;
  jit::KernelCall call;
  std::unique_ptr<llvm::MemoryBuffer> object;
};

std::vector<Processor> runnable_processors() {
  std::vector<Processor> all{
      {}, {"", llvm::Triple(llvm::sys::getProcessTriple()).isX86() ? "x86-64" : "generic"}};
  if (runtime::processor_isa() > runtime::Isa::avx2) {
    all.push_back({"", "x86-64-v3"});
  }
  return all;
}

std::vector<Processor> imitated_processors() {
  return {{"x86_64-linux-gnu", "skylake-avx512", true}, {"aarch64-linux-gnu", "neoverse-n1", true}};
}

std::vector<std::string> outside_symbols(const Group& group, const Processor& processor) {
  const Compiled compiled(group, false, processor);
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile(*compiled.object));
  std::vector<std::string> names;
  for (const llvm::object::SymbolRef symbol : file->symbols()) {
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0) {
      names.push_back(llvm::cantFail(symbol.getName()).str());
    }
  }
  return names;
}

struct KernelRig::State : Compiled {
  using Compiled::Compiled;
  std::unique_ptr<llvm::orc::LLJIT> session;
  runtime::Kernel kernel = nullptr;
};

KernelRig::KernelRig(const Group& group, bool dense, const Processor& processor)
    : state_(std::make_unique<State>(group, dense, processor)) {
  if (state_->call.symbol.empty()) {
    return;
  }
  state_->session = llvm::cantFail(llvm::orc::LLJITBuilder().create());
  llvm::cantFail(state_->session->addObjectFile(std::move(state_->object)));
  auto address = state_->session->lookup(state_->call.symbol);
  if (!address) {
    throw std::logic_error(llvm::toString(address.takeError()));
  }
  state_->kernel = address->toPtr<runtime::Kernel>();
}

KernelRig::~KernelRig() = default;

std::vector<KernelRig::Parameter> KernelRig::parameters(
    const std::map<std::string, std::int64_t>& sizes) const {
  std::vector<Parameter> result;
  for (const ir::Parameter& parameter : state_->plain->parameters()) {
    const ir::Type& type = parameter.value->type;
    result.push_back({type.dtype, type.is_tensor, {}});
    for (const ir::Size size : type.shape) {
      result.back().shape.push_back(ir::evaluate(
          size, [&](ir::SymbolId id) { return sizes.at(state_->plain->symbol(id).name); }));
    }
  }
  return result;
}

std::vector<Datum> KernelRig::interpret(const std::vector<Datum>& arguments) const {
  Stats stats;
  return interp::run(*state_->plain, arguments, {}, stats);
}

std::int32_t KernelRig::run(const std::vector<Datum>& arguments, std::int64_t parts) const {
  const auto argument = [&](const ir::Value* value) -> const Datum& {
    return arguments.at(static_cast<std::size_t>(value->index));
  };
  const auto evaluate = [&](ir::Size size) {
    return ir::evaluate(size, [&](ir::SymbolId id) {
      const ir::Symbol& symbol = state_->fused->symbol(id);
      const auto& tensor = std::get<Tensor>(argument(symbol.value));
      const bool is_size = symbol.kind == ir::Symbol::Kind::size;
      return (is_size ? tensor.shape() : tensor.strides())[static_cast<std::size_t>(symbol.dim)];
    });
  };
  std::vector<Tensor> held;
  std::vector<std::int64_t> words;
  for (const kernel::Argument& each : state_->call.arguments) {
    if (const auto* size = std::get_if<ir::Size>(&each)) {
      words.push_back(evaluate(*size));
    } else {
      const ir::Value* value = std::get<const ir::Value*>(each);
      const ir::Value* base = value->is(ir::Opcode::permute) ? value->producer->operands[0] : value;
      words.push_back(base->is_parameter()
                          ? word_of(argument(base))
                          : word_of(held.emplace_back(base->producer->weight->dense())));
    }
  }
  words.resize(words.size() + static_cast<std::size_t>(state_->call.scratch_words));
  const std::int64_t items = evaluate(state_->call.items);
  std::int32_t status = 0;
  if (!state_->call.routine.empty()) {
    runtime::Context context{.threads = parts};
    status = runtime::hostjit_matmul(
        &context, reinterpret_cast<const runtime::Matmul*>(words.data()),
        std::bit_cast<runtime::Epilogue>(std::bit_cast<std::uintptr_t>(state_->kernel)));
  }
  for (std::int64_t part = !state_->call.routine.empty() ? 0 : parts; part-- > 0;) {
    status |= state_->kernel(words.data(), items * part / parts, items * (part + 1) / parts);
  }
  if (status != 0 && !state_->call.may_fail) {
    throw std::logic_error("the kernel failed, though it said that it could not");
  }
  return status;
}

}  // namespace hostjit::testing
