// The threads that share an item, and how they put their partial results together: by shuffles
// within a warp, and through shared memory between warps.
#pragma once

#include <span>

#include "jit/gpu/accumulator.hpp"
#include "jit/gpu/lane0.hpp"
#include "kernel/gpu_schedule.hpp"

namespace hostjit::jit::gpu {

// All the threads of a block must call `combine` and `scan` together.
class Team {
 public:
  // `size` is an index: the schedule's team, or the word that gives it.
  Team(Thread& thread, const kernel::GpuSchedule& schedule, llvm::Value* size);

  llvm::Value* size() const { return size_; }
  llvm::Value* member() const { return member_; }
  // Among the teams of the block.
  llvm::Value* number() const { return number_; }
  llvm::Value* teams_in_block() const { return teams_; }
  llvm::Value* blocks_for(llvm::Value* items);

  // Leaves each accumulator with the state of the whole team.
  void combine(std::span<const Accumulator> accumulators);

  struct Sums {
    llvm::Value* before;  // of the earlier members' values
    llvm::Value* total;
  };
  // For a team of neighbouring threads.
  Sums scan(llvm::Value* value, DType dtype);

 private:
  bool by_rows() const { return schedule_.kind == kernel::GpuSchedule::Kind::rows; }
  llvm::Value* spans_warps();
  std::int64_t max_warps() const;
  void combine_in_warp(std::span<const Accumulator> accumulators);
  void combine_rows(std::span<const Accumulator> accumulators);
  void combine_columns(std::span<const Accumulator> accumulators);
  // Runs a region that takes a value from each warp for each argument.
  Lane0Memory run_for_warps(const kernel::Lane0Region& region, const Carried& values,
                            const Carried& neutral);

  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  const kernel::GpuSchedule& schedule_;
  llvm::Value* size_;
  llvm::Value* member_ = nullptr;
  llvm::Value* number_ = nullptr;
  llvm::Value* teams_ = nullptr;
};

}  // namespace hostjit::jit::gpu
