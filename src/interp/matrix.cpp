// `matmul` and `linear`. Floats accumulate in `double`, and integers wrap in 64 bits.
#include <algorithm>
#include <type_traits>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

template <typename T>
using Stored = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

template <typename T>
T read_as(Cursor& cursor) {
  return static_cast<T>(std::get<Stored<T>>(cursor.read()));
}

Extents batch_of(const Tensor& matrices) { return matrices.shape().first(matrices.rank() - 2); }

Tensor with_batch(const Tensor& matrices, Extents batch) {
  Shape shape(batch.begin(), batch.end());
  shape.insert(shape.end(), matrices.shape().end() - 2, matrices.shape().end());
  return expanded(matrices, shape);
}

// With its last two dimensions as one.
Tensor flattened(const Tensor& tensor) {
  const Tensor copy = tensor.clone();
  Shape shape(copy.shape().begin(), copy.shape().end() - 1);
  shape.back() *= copy.shape().back();
  return {copy.dtype(), copy.data(), shape, {}, copy.owner()};
}

// The operands and the result have one batch shape. `bias` may be null.
template <typename T>
void multiply(const Tensor& left, const Tensor& right, const Tensor* bias, const Tensor& result) {
  const auto rows = static_cast<std::size_t>(left.shape()[left.rank() - 2]);
  const auto inner = static_cast<std::size_t>(left.shape().back());
  const auto columns = static_cast<std::size_t>(right.shape().back());
  std::vector<T> first_sums(columns);
  if (bias != nullptr) {
    Cursor cursor(*bias);
    std::ranges::generate(first_sums, [&] { return read_as<T>(cursor); });
  }
  const bool one_right = std::ranges::all_of(right.strides().first(right.rank() - 2),
                                             [](std::int64_t stride) { return stride == 0; });
  Cursor left_cursor(left);
  Cursor right_cursor(right);
  Cursor output(result);
  std::vector<T> matrix(inner * columns);
  std::vector<T> sums;
  const std::size_t all_rows = static_cast<std::size_t>(result.element_count()) / columns;
  for (std::size_t row = 0; row < all_rows; ++row) {
    if (row == 0 || (row % rows == 0 && !one_right)) {
      std::ranges::generate(matrix, [&] { return read_as<T>(right_cursor); });
    }
    sums = first_sums;
    for (std::size_t k = 0; k < inner; ++k) {
      const T factor = read_as<T>(left_cursor);
      for (std::size_t column = 0; column < columns; ++column) {
        sums[column] += factor * matrix[k * columns + column];
      }
    }
    for (const T sum : sums) {
      output.write(static_cast<Stored<T>>(sum));
    }
  }
}

}  // namespace

Tensor perform_matrix(const Step& step) {
  const Tensor input =
      step.operation.get<bool>("flatten") ? flattened(step.tensor(0)) : step.tensor(0);
  const bool left_is_vector = input.rank() == 1;
  const bool right_is_vector = step.tensor(1).rank() == 1;
  const Tensor left = left_is_vector ? unsqueezed(input, 0) : input;
  Tensor right = step.tensor(1);
  if (right_is_vector) {
    right = unsqueezed(right, 1);
  } else if (step.operation.opcode == ir::Opcode::linear) {
    right = permuted(right, Shape{1, 0});
  }
  if (left.shape().back() != right.shape()[right.rank() - 2]) {
    throw std::logic_error("no requirement refused different inner sizes");
  }

  const Shape batch = broadcast(batch_of(left), batch_of(right));
  Shape shape = batch;
  if (!left_is_vector) {
    shape.push_back(left.shape()[left.rank() - 2]);
  }
  if (!right_is_vector) {
    shape.push_back(right.shape().back());
  }
  Tensor result = step.new_result(shape);
  if (result.element_count() == 0) {
    return result;
  }
  std::optional<Tensor> bias;
  if (step.operands.size() > 2) {
    bias = expanded(step.tensor(2), right.shape().last(1));
  }
  const auto run = is_float(result.dtype()) ? multiply<double> : multiply<std::uint64_t>;
  run(with_batch(left, batch), with_batch(right, batch), bias ? &*bias : nullptr, result);
  return result;
}

}  // namespace hostjit::interp
