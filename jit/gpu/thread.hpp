// The LLVM function of one GPU kernel while it is being written, as one thread sees it: its words,
// its place in the grid, control flow, and the ways to talk to other threads.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>

#include "jit/common/control.hpp"
#include "runtime/abi.hpp"

namespace hostjit::jit::gpu {

inline constexpr unsigned global_space = 1;
inline constexpr unsigned shared_space = 3;

class Thread {
 public:
  struct Options {
    std::size_t words;
    int threads;    // the most that a block has
    bool wide;      // indices have 64 bits, not 32
    bool may_fail;  // the last two words say where and how to report it
    // It is no kernel, but a function of its block's index, the number of blocks, and its words.
    // Others in the same launch may write what it reads.
    bool is_link = false;
  };

  Thread(llvm::Module& module, const std::string& name, const Options& options);
  // Ends the function.
  void finish();

  llvm::IRBuilder<> builder;

  llvm::Function* function() const { return function_; }
  std::int64_t shared_bytes() const { return shared_bytes_; }
  bool is_link() const { return options_.is_link; }

  llvm::Value* word(std::size_t position) const { return words_[position]; }
  // The word as an address in device memory.
  llvm::Value* address(std::size_t position);

  // Indices are unsigned.
  llvm::Value* index(std::int64_t value);
  llvm::Value* to_index(llvm::Value* value);
  llvm::Value* to_word(llvm::Value* index);
  llvm::Value* divide_up(llvm::Value* dividend, llvm::Value* divisor);
  // The row-major coordinates of `index`.
  Carried split(llvm::Value* index, const Carried& extents);

  llvm::Value* thread_index();
  llvm::Value* block_size();
  llvm::Value* block_index();
  llvm::Value* grid_size();
  // Runs the body for this block's index and, if indices are wide, for those a grid further on.
  void for_each_block(llvm::Value* count, llvm::function_ref<void(llvm::Value*)> body);

  // Memory of the thread's own. It becomes registers if it is only addressed by constants.
  llvm::AllocaInst* variable(llvm::Type* type);
  llvm::Value* read(llvm::AllocaInst* variable);

  void when(llvm::Value* condition, llvm::function_ref<void()> body);
  // What the body gives, or zeros if it did not run. Constants are passed on as they are.
  Carried values_when(llvm::Value* condition, llvm::function_ref<Carried()> body);
  void loop(llvm::Value* start, llvm::Value* stop, llvm::Value* step,
            llvm::function_ref<void(llvm::Value*)> body);

  // Which threads wait for each other. All of them must get there.
  enum class Scope : std::uint8_t { warp, block };
  void barrier(Scope scope);
  // The value that another lane has: `lane ^ operand`, `lane - operand` or `operand`.
  enum class Shuffle : std::uint8_t { butterfly, up, from };
  llvm::Value* shuffle(Shuffle kind, llvm::Value* value, llvm::Value* operand);
  // The start of the block's shared memory, for a new use of its first `bytes`. If threads may
  // still be reading what an earlier use left there, it waits for them.
  llvm::Value* claim_shared(std::int64_t bytes, Scope scope);

  // For atomic accesses that only this device's threads race with.
  llvm::SyncScope::ID device_scope() const;

  // The thread goes on, and reports at its end.
  void fail_if(llvm::Value* condition, runtime::KernelStatus status);

 private:
  llvm::Value* special_register(llvm::Intrinsic::ID name);
  void report_failure();
  void size_shared_memory();

  Options options_;
  llvm::Function* function_ = nullptr;
  Carried words_;
  llvm::AllocaInst* status_ = nullptr;
  llvm::GlobalVariable* shared_ = nullptr;
  std::int64_t shared_bytes_ = 0;
  int open_loops_ = 0;
};

}  // namespace hostjit::jit::gpu
