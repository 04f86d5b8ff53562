// LLVM's NVPTX target: from a module of kernels to PTX.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace llvm {
class Function;
class Module;
class TargetMachine;
}  // namespace llvm

namespace hostjit::jit::gpu {

class Target {
 public:
  // Takes the newest architecture that LLVM knows and that this compute capability can run.
  explicit Target(int architecture);
  ~Target();

  std::string processor() const;
  void prepare(llvm::Module& module) const;
  void optimize(llvm::Module& module) const;
  std::string ptx(llvm::Module& module) const;

 private:
  std::unique_ptr<llvm::TargetMachine> machine_;
};

// The name of something in the kernel, or in what it calls, that NVPTX has no right code for. Given
// such a thing, LLVM would end the process or leave a call that no driver can link.
std::optional<std::string> find_unsupported(const llvm::Function& kernel);

}  // namespace hostjit::jit::gpu
