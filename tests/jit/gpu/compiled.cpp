#include "jit/gpu/compiled.hpp"

#include <fmt/format.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Regex.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "analysis/domain.hpp"
#include "jit/gpu/gpu_kernels.hpp"
#include "passes/pipeline.hpp"
#include "text/parser.hpp"

namespace hostjit::testing {
namespace {

std::string find_ptxas() {
  auto found = llvm::sys::findProgramByName("ptxas");
  if (!found) {
    found = llvm::sys::findProgramByName("ptxas", {"/usr/local/cuda/bin"});
  }
  return found ? *found : "";
}

struct TemporaryFile {
  explicit TemporaryFile(const char* extension) {
    if (llvm::sys::fs::createTemporaryFile("hostjit", extension, path)) {
      throw std::runtime_error("cannot make a temporary file");
    }
    remover.setFile(path);
  }

  llvm::SmallString<64> path;
  llvm::FileRemover remover;
};

int number_in(const std::string& text, const char* pattern) {
  llvm::SmallVector<llvm::StringRef> groups;
  return llvm::Regex(pattern).match(text, &groups) ? std::stoi(groups[1].str()) : 0;
}

}  // namespace

std::string program_of(const std::string& parameters, const std::string& body) {
  std::string lines = body;
  std::ranges::replace(lines, ';', '\n');
  return fmt::format("func @f({}) {{\n{}\nreturn %y\n}}", parameters, lines);
}

GpuCode compile_kernels(const std::string& program, int architecture, bool dense) {
  const std::vector<std::string> skipped(dense ? 0 : 1, "assume-dense-arguments");
  const auto function =
      passes::run(*text::parse(program, {}), passes::pipeline(skipped), {}, {.gpu = true});
  jit::GpuKernels kernels(architecture);
  GpuCode code;
  for (const ir::Operation& operation : function->operations()) {
    if (!operation.is_grouped() && operation.category() != ir::Category::matrix &&
        (operation.opcode == ir::Opcode::fused || operation.opcode == ir::Opcode::lane0 ||
         operation.opcode == ir::Opcode::attention || analysis::is_kernel_operation(operation))) {
      kernels.add(*function, operation);
      ++code.operations;
    }
  }
  code.names = kernels.names();
  code.ptx = kernels.ptx();
  return code;
}

bool has_ptxas() { return !find_ptxas().empty(); }

std::map<std::string, Resources> assemble(const std::string& ptx, int architecture) {
  const TemporaryFile source("ptx");
  TemporaryFile log("txt");
  const TemporaryFile binary("cubin");
  std::ofstream(std::string(source.path)) << ptx;
  const std::string target = fmt::format("-arch=sm_{}", architecture);
  const int status = llvm::sys::ExecuteAndWait(
      find_ptxas(), {"ptxas", "-v", target, "-o", binary.path, source.path}, std::nullopt,
      {std::nullopt, log.path.str(), log.path.str()});
  std::stringstream stream;
  stream << std::ifstream(log.path.c_str()).rdbuf();
  const std::string report = stream.str();
  if (status != 0) {
    throw std::runtime_error(report);
  }
  std::map<std::string, Resources> resources;
  const std::string heading = "entry function '";
  for (std::size_t at = report.find(heading); at != std::string::npos;) {
    const std::size_t start = at + heading.size();
    at = report.find(heading, start);
    const std::string entry = report.substr(start, at - start);
    resources[entry.substr(0, entry.find('\''))] = {
        number_in(entry, "([0-9]+) registers"), number_in(entry, "([0-9]+) bytes smem"),
        number_in(entry, "([0-9]+) bytes stack frame"),
        number_in(entry, "([0-9]+) bytes spill stores")};
  }
  return resources;
}

std::int64_t occurrences(const std::string& text, const std::string& part) {
  return static_cast<std::int64_t>(llvm::StringRef(text).count(part));
}

}  // namespace hostjit::testing
