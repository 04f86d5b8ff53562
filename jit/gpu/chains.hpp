// Gathers the launches of a function, in the order of its text, into chains: see
// runtime/cuda/abi.hpp. The runtime decides at each call which of them a chain really runs.
#pragma once

#include <llvm/IR/Module.h>

#include <map>
#include <vector>

#include "jit/gpu/table.hpp"

namespace hostjit::jit::gpu {

// A kernel as a function that a chain can call: see `Thread::Options::is_link`.
struct Link {
  llvm::Function* function = nullptr;
  std::int64_t shared_bytes = 0;
  bool is_head = false;
};

class Chains {
 public:
  explicit Chains(llvm::Module& module) : module_(module) {}

  // Gives the launch's place in the table. Chains pass over one that has no link.
  std::size_t add(GpuEntry entry, const Link& link);
  // The next launch starts a new chain.
  void cut();
  std::vector<GpuEntry> finish();

 private:
  std::size_t emit();

  llvm::Module& module_;
  std::vector<GpuEntry> table_;
  // Of the chain that is being gathered.
  std::vector<std::pair<std::size_t, Link>> members_;
  std::size_t words_ = 1;
  std::int64_t shared_bytes_ = 0;
  std::map<std::vector<llvm::Function*>, std::size_t> emitted_;
};

}  // namespace hostjit::jit::gpu
