// Nine tenths of a compilation is code generation, so that is what is cached and shared out. The
// key is the LLVM IR itself: no option, pass or folded weight can change the code without changing
// it.
#include "jit/objects.hpp"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <stdexcept>

#include "runtime/cpu/parallel.hpp"
#include "runtime/cpu/threads.hpp"

namespace hostjit::jit {
namespace {

// An instruction of a kernel takes about 50 us, and each further object about 2 ms.
constexpr std::size_t least_split_instructions = 1200;
constexpr std::size_t least_part_instructions = 400;
constexpr std::size_t most_parts = 16;
constexpr std::int64_t work_per_object = std::int64_t{1} << 24;

using Part = std::vector<std::string>;  // the names of its functions

// Runs of functions, of about equal size. The module alone decides them.
std::vector<Part> split(const llvm::Module& module) {
  const std::size_t total = module.getInstructionCount();
  const std::size_t count = std::min(total / least_part_instructions, most_parts);
  std::vector<Part> parts(count);
  std::size_t before = 0;
  for (const llvm::Function& function : module) {
    if (const std::size_t size = function.getInstructionCount(); size != 0) {
      parts[(before + size / 2) * count / total].push_back(function.getName().str());
      before += size;
    }
  }
  std::erase_if(parts, [](const Part& part) { return part.empty(); });
  return parts;
}

// Lets the parts call one another's functions, however far apart they are loaded. Each has its own
// copy of the constant tables.
void share_functions(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (function.hasLocalLinkage()) {
      function.setName("shared." + function.getName().str());
      function.setLinkage(llvm::Function::ExternalLinkage);
      function.setDSOLocal(false);
    }
  }
}

void check(llvm::Error error) {
  if (error) {
    throw std::logic_error("LLVM cannot read its own bitcode: " + llvm::toString(std::move(error)));
  }
}

std::string object_of(llvm::Module& module, CodeGenerator& generator) {
  return generator.object(module)->getBuffer().str();
}

// In a context of its own, since one cannot be shared between threads.
std::string object_of(const std::string& bitcode, const Part& part) {
  llvm::LLVMContext context;
  auto read = llvm::getLazyBitcodeModule({bitcode, "kernels"}, context);
  check(read.takeError());
  llvm::Module& module = **read;
  for (llvm::Function& function : module) {
    if (function.isMaterializable() && std::ranges::find(part, function.getName()) == part.end()) {
      function.deleteBody();
    }
  }
  check(module.materializeAll());
  CodeGenerator generator(Effort::full);
  return object_of(module, generator);
}

// Each thread takes the next object that nobody has begun.
Outputs make_each(std::size_t count, int threads,
                  const std::function<std::string(std::size_t)>& make) {
  Outputs objects(count);
  std::vector<std::exception_ptr> faults(count);
  std::atomic<std::size_t> next = 0;
  // Other compilations, and calls, draw on the same budget.
  runtime::ThreadClaim claim;
  const int budget = runtime::default_threads();
  runtime::Context context;
  context.threads =
      std::min(threads > 0 ? threads : budget, claim.share_of(std::max(threads, budget)));
  runtime::parallel_for(context, std::ssize(objects), work_per_object,
                        [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
                          for (std::size_t index = next++; index < count; index = next++) {
                            try {
                              objects[index] = make(index);
                            } catch (...) {
                              faults[index] = std::current_exception();
                            }
                          }
                          return 0;
                        });
  for (const std::exception_ptr& fault : faults) {
    if (fault) {
      std::rethrow_exception(fault);
    }
  }
  return objects;
}

std::string describe(const llvm::TargetMachine& machine, Effort host_effort) {
  // LLVM lists the features in the order of a hash table.
  llvm::SmallVector<llvm::StringRef> features;
  machine.getTargetFeatureString().split(features, ',');
  std::ranges::sort(features);
  return fmt::format("{} {} {}", machine.getTargetCPU().str(), llvm::join(features, ","),
                     static_cast<int>(host_effort));
}

}  // namespace

Outputs make_objects(llvm::Module& host, Effort host_effort, llvm::Module& kernels,
                     CodeGenerator& kernel_generator, int threads) {
  const bool is_split = kernels.getInstructionCount() >= least_split_instructions;
  if (is_split) {
    share_functions(kernels);
  }
  const std::vector<Part> parts =
      is_split ? split(kernels) : std::vector<Part>(kernels.empty() ? 0 : 1);
  const bool keyed = is_cache_on();
  const std::string bitcode = keyed || is_split ? bitcode_of(kernels) : "";
  const auto make_one = [&](std::size_t index) {
    if (index == parts.size()) {
      CodeGenerator generator(host_effort);
      return object_of(host, generator);
    }
    return is_split ? object_of(bitcode, parts[index]) : object_of(kernels, kernel_generator);
  };
  // Kernels that are not split share their context with the host code.
  const auto make = [&] { return make_each(parts.size() + 1, is_split ? threads : 1, make_one); };
  return keyed ? cached(
                     {describe(kernel_generator.machine(), host_effort), bitcode_of(host), bitcode},
                     make)
               : make();
}

std::string bitcode_of(const llvm::Module& module) {
  // Without the table of symbols that `WriteBitcodeToFile` adds for linkers.
  llvm::SmallVector<char, 0> bytes;
  {
    llvm::BitcodeWriter writer(bytes);
    writer.writeModule(module);
    writer.writeStrtab();
  }
  return {bytes.begin(), bytes.end()};
}

}  // namespace hostjit::jit
