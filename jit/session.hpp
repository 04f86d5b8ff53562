// The process's connection to LLVM: code generators for the host, and ORC to load what they make.
// All of it may be used from many threads at once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace llvm {
class MemoryBuffer;
class Module;
class TargetMachine;
namespace orc {
class JITDylib;
}
}  // namespace llvm

namespace hostjit::jit {

enum class Effort : std::uint8_t {
  quick,  // the fastest instruction selection, for code that is mostly calls
  full,
};

// The loan of a target machine, which is costly to make and not safe to share.
class CodeGenerator {
 public:
  explicit CodeGenerator(Effort effort);
  CodeGenerator(const CodeGenerator&) = delete;
  CodeGenerator& operator=(const CodeGenerator&) = delete;
  ~CodeGenerator();

  const llvm::TargetMachine& machine() const { return *machine_; }
  // Gives the module the host's triple and data layout.
  void prepare(llvm::Module& module) const;
  std::unique_ptr<llvm::MemoryBuffer> object(llvm::Module& module);
  std::string assembly(llvm::Module& module);

 private:
  Effort effort_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

// Objects linked with one another, the runtime and the C library. Destroying it unmaps them.
class LoadedObjects {
 public:
  LoadedObjects();
  LoadedObjects(const LoadedObjects&) = delete;
  LoadedObjects& operator=(const LoadedObjects&) = delete;
  ~LoadedObjects();

  void add(std::unique_ptr<llvm::MemoryBuffer> object);
  void* address_of(const std::string& symbol) const;

 private:
  llvm::orc::JITDylib* library_;
};

}  // namespace hostjit::jit
