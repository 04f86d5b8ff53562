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

struct ProductOperands {
  llvm::Value* left;  // the first row
  llvm::Value* row_stride;
  llvm::Value* depth_stride;
  llvm::Value* depth;   // positive
  llvm::Value* panels;  // the first panel
  llvm::Value* sums;    // the result, in rows of `kernel::group_bytes`
};

class MatmulTiles {
 public:
  MatmulTiles(llvm::Module& module, const kernel::CpuTarget& target)
      : module_(module), target_(target) {}

  // Emits the product for one block of rows and one group of columns. Neither is empty.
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
