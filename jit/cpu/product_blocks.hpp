// The work items of a product by a constant: blocks of the result, computed into a stack buffer.
#pragma once

#include "jit/cpu/frame.hpp"
#include "jit/cpu/matmul_tiles.hpp"

namespace hostjit::jit {

// Rows are numbered through all the axes but the last. Neither size is zero.
struct ProductBlock {
  llvm::Value* top;
  llvm::Value* height;
  llvm::Value* first_column;
  llvm::Value* width;
  llvm::Value* sums;  // in rows of `kernel::group_bytes`
};

// `finish` emits what becomes of each block. It must bind the axes anew.
void for_each_product_block(KernelFrame& frame, MatmulTiles& tiles,
                            llvm::function_ref<void(const ProductBlock&)> finish);

}  // namespace hostjit::jit
