// Finds the operation after a `matmul` that a BLAS library can do as part of it.
#pragma once

#include "ir/function.hpp"

namespace hostjit::analysis {

// `operation` rewrites the matmul's destination in place, and does no more than add `bias` to each
// row, apply the tanh form of GELU, or both in that order. It is null if there is no such
// operation. `relu` is no epilogue: cuBLASLt does not say that its own keeps NaN.
struct Epilogue {
  const ir::Operation* operation = nullptr;
  const ir::Value* bias = nullptr;
  bool tanh_gelu = false;
};

// Of any operation; only a `matmul` has one.
Epilogue epilogue_of(const ir::Function& function, const ir::Operation& matmul);

}  // namespace hostjit::analysis
