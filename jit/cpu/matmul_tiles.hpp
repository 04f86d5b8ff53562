// The inner loops of products by packed weights. They are functions of their own, so that all the
// kernels of a module share them, whatever their sizes and epilogues.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string>

#include "kernel/cpu_schedule.hpp"

namespace hostjit::jit {

// An empty function that may use the target's full vector width.
llvm::Function* new_kernel_function(llvm::Module& module, const kernel::CpuTarget& target,
                                    llvm::FunctionType* type, const std::string& name);

inline constexpr std::int64_t pointer_bytes = 8;

// Strides and `start` count elements.
struct ProductOperands {
  llvm::Value* rows;    // a table of the addresses of the left matrix's rows
  llvm::Value* panels;  // the first panel
  llvm::Value* sums;    // the result, in rows of `kernel::group_bytes`
  llvm::Value* depth;   // of a panel
  // The terms to add: `runs` runs of `run`, both positive, from `start` in a row and from `level`
  // in a panel. Unless that is zero, the sums go on from what they are.
  llvm::Value* run;
  llvm::Value* runs;
  llvm::Value* depth_stride;
  llvm::Value* run_stride;
  llvm::Value* start;
  llvm::Value* level;
};

class MatmulTiles {
 public:
  MatmulTiles(llvm::Module& module, const kernel::CpuTarget& target)
      : module_(module), target_(target) {}

  // Emits the product for one block of rows and one group of columns. Neither is empty. `dtype` is
  // the weight's. If that has 16 bits, the rows and the sums are f32.
  void multiply(llvm::IRBuilder<>& builder, DType dtype, const ProductOperands& operands,
                llvm::Value* rows, llvm::Value* columns);

 private:
  llvm::Function* block_function(DType dtype, std::optional<std::int64_t> rows);
  llvm::Function* tile_function(DType dtype, std::int64_t rows);
  llvm::Function* row_function(DType dtype);
  llvm::Function* declare(const std::string& name, llvm::ArrayRef<llvm::Type*> more_parameters);

  llvm::Module& module_;
  kernel::CpuTarget target_;
};

}  // namespace hostjit::jit
