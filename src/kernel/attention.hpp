// An `attention` operation as its kernels see it: matrices over one batch, and their strides.
#pragma once

#include <optional>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::kernel {

struct Attention {
  // A stride is zero where the tensor broadcasts.
  struct Matrices {
    const ir::Value* tensor = nullptr;  // null for a mask that is not given
    std::vector<ir::Size> batch_strides;
    ir::Size row_stride;
    ir::Size column_stride;
  };

  // `operation` has its destination.
  explicit Attention(const ir::Operation& operation);

  std::vector<ir::Size> batch;  // none is the constant 1
  ir::Size query_count;
  ir::Size key_count;
  ir::Size depth;  // of a query or a key
  ir::Size width;  // of a value
  Matrices queries;
  Matrices keys;
  Matrices values;
  Matrices mask;
  Matrices result;
  std::optional<double> scale;  // none: one over the root of `depth`
  bool causal = false;
};

}  // namespace hostjit::kernel
