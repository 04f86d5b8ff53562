// The LLVM function of one CPU kernel while it is being written: its arguments, the indices of the
// loops that are open, and the memory accesses at those indices.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <vector>

#include "jit/common/control.hpp"
#include "kernel/cpu_schedule.hpp"
#include "kernel/signature.hpp"
#include "runtime/abi.hpp"

namespace hostjit::jit {

class KernelFrame {
 public:
  // `function` is an empty `runtime::Kernel` or `Epilogue`. The builder starts where there is work
  // to do.
  KernelFrame(llvm::Function& function, const kernel::Kernel& kernel,
              const kernel::CpuSchedule& schedule, const kernel::Signature& signature,
              const kernel::CpuTarget& target);

  const kernel::Kernel& kernel;
  const kernel::CpuSchedule& schedule;
  const kernel::CpuTarget& target;
  llvm::IRBuilder<> builder;

  llvm::Value* first_item() const { return function_.getArg(1); }
  llvm::Value* end_item() const { return function_.getArg(2); }
  llvm::Value* word(const kernel::Argument& argument, llvm::Type* type);
  llvm::Value* size(ir::Size size);
  llvm::Value* extent(kernel::Axis axis) { return size(kernel.extents[axis]); }
  Carried first_extents(std::size_t count);
  // The words that follow the arguments, if the schedule asks for any.
  llvm::Value* scratch();

  // Gives an axis its index, from here on. That of the vector axis is the first lane's.
  void bind(kernel::Axis axis, llvm::Value* index);
  llvm::Value* index(kernel::Axis axis) const { return bindings_[axis].index; }

  // Whether a value that varies along these axes is a vector.
  bool is_vector(kernel::AxisSet axes) const;
  llvm::Type* vector_of(llvm::Type* element) const;
  // Leaves a vector as it is.
  llvm::Value* splat(llvm::Value* value);
  // `value` in the lanes that lie within the vector axis, and `otherwise` in the rest.
  llvm::Value* where_active(llvm::Value* value, llvm::Value* otherwise);

  // The offset of an access, in each lane if it varies along the vector axis.
  llvm::Value* position(const kernel::Access& access);
  // The address of the first lane.
  llvm::Value* address(const kernel::Access& access);
  // These touch no memory beyond the active lanes.
  llvm::Value* load(const kernel::Access& access, llvm::Value* address);
  // Each lane lies that many elements further on. The first must be in the tensor without that.
  llvm::Value* gather(const kernel::Access& access, llvm::Value* address, llvm::Value* offsets);
  void store(const kernel::Access& access, llvm::Value* place, llvm::Value* value);
  void prefetch_next_row(const kernel::Access& access);

  // Leaves the kernel with that status if the `i1` is set.
  void fail_if(llvm::Value* condition, runtime::KernelStatus status);

 private:
  struct Binding {
    llvm::Value* index = nullptr;
    llvm::BasicBlock* block = nullptr;
    std::size_t order = 0;
  };

  void move_to_end_of(llvm::BasicBlock* block);
  llvm::Value* lane_numbers(llvm::Type* integer) const;
  llvm::Value* mask(llvm::Type* element);
  llvm::Value* is_full();
  llvm::Value* is_whole(llvm::Value* stride);
  bool can_mask(const kernel::Access& access) const;
  std::optional<std::int64_t> known_partial_lanes() const;
  llvm::Value* load_lanes(llvm::Type* element, llvm::Value* from, llvm::Value* stride,
                          std::int64_t count);
  void store_pieces(llvm::Value* vector, llvm::Value* place, std::int64_t count);
  llvm::Value* stack_buffer(std::int64_t bytes);
  llvm::Value* staging_buffer();
  void copy_lanes(llvm::Type* element, llvm::Value* from, llvm::Value* from_stride, llvm::Value* to,
                  llvm::Value* to_stride);

  llvm::Function& function_;
  const kernel::Signature& signature_;
  std::vector<llvm::Value*> words_;
  std::vector<Binding> bindings_;
  std::size_t bindings_made_ = 0;
  llvm::Value* active_lanes_ = nullptr;
  llvm::Value* staging_ = nullptr;
  std::array<llvm::BasicBlock*, 3> exits_{};  // by status
};

}  // namespace hostjit::jit
