// Loops and branches whose values are in SSA form from the start, so that kernels need no IR pass.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/IRBuilder.h>

#include <cstdint>
#include <optional>

namespace hostjit::jit {

using Carried = llvm::SmallVector<llvm::Value*, 8>;

struct LoopRange {
  llvm::Value* start;
  llvm::Value* stop;
  std::int64_t step = 1;
  bool may_be_empty = false;
};

// `body` gets the index and the carried values, and gives the next ones. A range that is known to
// have one trip makes no loop.
Carried emit_loop(llvm::IRBuilder<>& builder, const LoopRange& range, const Carried& initial,
                  llvm::function_ref<Carried(llvm::Value*, const Carried&)> body);
void emit_loop(llvm::IRBuilder<>& builder, const LoopRange& range,
               llvm::function_ref<void(llvm::Value*)> body);

// Both sides give a value, or both null. A constant condition makes no branch.
llvm::Value* emit_choice(llvm::IRBuilder<>& builder, llvm::Value* condition,
                         llvm::function_ref<llvm::Value*()> likely,
                         llvm::function_ref<llvm::Value*()> unlikely);

inline constexpr std::int64_t cache_line_bytes = 64;

// Asks for a line to be read into the L2 cache. The address may be anything.
void emit_prefetch(llvm::IRBuilder<>& builder, llvm::Value* address);

llvm::BasicBlock* new_block(llvm::IRBuilder<>& builder, const char* name);
std::optional<std::int64_t> known_integer(llvm::Value* value);

// Arithmetic on indices, which leaves out additions of 0 and products by 0 and 1.
llvm::Value* add_indices(llvm::IRBuilder<>& builder, llvm::Value* left, llvm::Value* right);
llvm::Value* multiply_indices(llvm::IRBuilder<>& builder, llvm::Value* left, llvm::Value* right);
llvm::Value* least_index(llvm::IRBuilder<>& builder, llvm::Value* left, llvm::Value* right);
llvm::Value* divide_up(llvm::IRBuilder<>& builder, llvm::Value* dividend, llvm::Value* divisor);

// The row-major coordinates of `index`, which is below the product of `extents`.
Carried split_index(llvm::IRBuilder<>& builder, llvm::Value* index, const Carried& extents);

// What `body` gives if the `i1` is set, or else zeros. Constants pass as they are.
Carried values_when(llvm::IRBuilder<>& builder, llvm::Value* condition,
                    llvm::function_ref<Carried()> body);

// A loop over a range of the points of a grid, which gives the body the number and the coordinates
// of each. Only the first costs divisions.
void for_each_point(llvm::IRBuilder<>& builder, const Carried& extents, llvm::Value* first,
                    llvm::Value* end, llvm::function_ref<void(llvm::Value*, const Carried&)> body);

}  // namespace hostjit::jit
