#include "kernel/attention.hpp"

#include <algorithm>
#include <iterator>

namespace hostjit::kernel {
namespace {

using ir::Size;

Attention::Matrices matrices_of(const ir::Value* tensor, std::span<const Size> result_shape) {
  const auto stride = [&](std::size_t from_end) -> Size {
    if (tensor == nullptr || from_end > tensor->type.shape.size()) {
      return 0;
    }
    const std::size_t dim = tensor->type.shape.size() - from_end;
    return tensor->type.shape[dim] == 1 ? 0 : tensor->type.strides[dim];
  };
  Attention::Matrices matrices{tensor, {}, stride(2), stride(1)};
  for (std::size_t dim = 0; dim + 2 < result_shape.size(); ++dim) {
    if (result_shape[dim] != 1) {
      matrices.batch_strides.push_back(stride(result_shape.size() - dim));
    }
  }
  return matrices;
}

}  // namespace

Attention::Attention(const ir::Operation& operation) : causal(operation.get<bool>("causal")) {
  const std::span<const Size> shape = operation.outs.front()->type.shape;
  const std::size_t batch_rank = shape.size() - 2;
  std::ranges::copy_if(shape.first(batch_rank), std::back_inserter(batch),
                       [](Size size) { return size != 1; });
  query_count = shape[batch_rank];
  width = shape.back();
  key_count = operation.operands[1]->type.shape[batch_rank];
  depth = operation.operands[1]->type.shape.back();
  queries = matrices_of(operation.operands[0], shape);
  keys = matrices_of(operation.operands[1], shape);
  values = matrices_of(operation.operands[2], shape);
  mask = matrices_of(operation.operands.size() > 3 ? operation.operands[3] : nullptr, shape);
  result = matrices_of(operation.outs.front(), shape);
  if (const auto* given = operation.find<double>("scale")) {
    scale = *given;
  }
  // Lone queries that share their keys and values are the rows of one matrix, which reads those
  // once.
  if (query_count == 1 && !causal && !batch.empty() && keys.batch_strides.back() == 0 &&
      values.batch_strides.back() == 0) {
    query_count = batch.back();
    batch.pop_back();
    for (Matrices* each : {&queries, &mask, &result}) {
      each->row_stride = each->batch_strides.back();
    }
    for (Matrices* each : {&queries, &keys, &values, &mask, &result}) {
      each->batch_strides.pop_back();
    }
  }
}

}  // namespace hostjit::kernel
