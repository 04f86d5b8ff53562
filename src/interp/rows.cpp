// Reductions and row operations. A row is the elements that differ only in the operation's `dims`.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

using ir::Opcode;

double plus(double left, double right) { return left + right; }
std::int64_t plus(std::int64_t left, std::int64_t right) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(left) +
                                   static_cast<std::uint64_t>(right));
}

double times(double left, double right) { return left * right; }
std::int64_t times(std::int64_t left, std::int64_t right) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(left) *
                                   static_cast<std::uint64_t>(right));
}

template <typename T>
T read_as(Cursor& cursor) {
  return std::visit([](auto value) { return static_cast<T>(value); }, cursor.read());
}

// Zero if the tensor has no elements, so that other sizes cannot overflow.
std::int64_t row_length(const Tensor& tensor, std::span<const int> dims) {
  std::int64_t length = tensor.element_count() == 0 ? 0 : 1;
  for (const int dim : dims) {
    length *= tensor.shape()[static_cast<std::size_t>(dim)];
  }
  return length;
}

Shape reduced_shape(const Tensor& tensor, std::span<const int> dims, bool keep) {
  Shape shape;
  for (std::size_t dim = 0; dim < tensor.rank(); ++dim) {
    if (!std::ranges::binary_search(dims, static_cast<int>(dim))) {
      shape.push_back(tensor.shape()[dim]);
    } else if (keep) {
      shape.push_back(1);
    }
  }
  return shape;
}

template <typename T>
Number reduce_row(Opcode opcode, Cursor& input, std::int64_t length) {
  if (opcode == Opcode::sum || opcode == Opcode::mean) {
    T total = 0;
    for (std::int64_t index = 0; index < length; ++index) {
      total = plus(total, read_as<T>(input));
    }
    return opcode == Opcode::sum ? Number(total)
                                 : Number(static_cast<double>(total) / static_cast<double>(length));
  }
  if (opcode == Opcode::prod) {
    T total = 1;
    for (std::int64_t index = 0; index < length; ++index) {
      total = times(total, read_as<T>(input));
    }
    return total;
  }
  if (length == 0) {
    throw std::logic_error("no requirement refused the extreme of no elements");
  }
  T best = read_as<T>(input);
  std::int64_t best_index = 0;
  for (std::int64_t index = 1; index < length; ++index) {
    const T value = read_as<T>(input);
    const bool better = opcode == Opcode::amin ? value < best : value > best;
    if (!std::isnan(best) && (better || std::isnan(value))) {
      best = value;
      best_index = index;
    }
  }
  return opcode == Opcode::argmax ? Number(best_index) : Number(best);
}

template <typename T>
void write_running_sums(Cursor& input, Cursor& output, std::int64_t length) {
  T total = 0;
  for (std::int64_t index = 0; index < length; ++index) {
    total = plus(total, read_as<T>(input));
    output.write(total);
  }
}

template <typename T>
Shape sorted_positions(Cursor& input, std::int64_t length, bool descending) {
  std::vector<T> row(static_cast<std::size_t>(length));
  std::ranges::generate(row, [&] { return read_as<T>(input); });
  Shape positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, [&](std::int64_t first, std::int64_t second) {
    const T low = row[static_cast<std::size_t>(descending ? second : first)];
    const T high = row[static_cast<std::size_t>(descending ? first : second)];
    return low < high || (std::isnan(high) && !std::isnan(low));
  });
  return positions;
}

void softmax(std::vector<double>& row) {
  const double top = *std::ranges::max_element(row);
  double total = 0;
  for (double& value : row) {
    value = std::exp(value - top);
    total += value;
  }
  for (double& value : row) {
    value /= total;
  }
}

void normalise(std::vector<double>& row, double epsilon) {
  const auto length = static_cast<double>(row.size());
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / length;
  double squares = 0;
  for (double& value : row) {
    value -= mean;
    squares += value * value;
  }
  for (double& value : row) {
    value /= std::sqrt(squares / length + epsilon);
  }
}

// `cursors` are for the operand, then the weight and the bias if there are any.
void write_scaled_row(const ir::Operation& operation, std::span<Cursor> cursors, Cursor& output,
                      std::int64_t length) {
  std::vector<double> row(static_cast<std::size_t>(length));
  std::ranges::generate(row, [&] { return read_as<double>(cursors[0]); });
  if (operation.opcode == Opcode::softmax) {
    softmax(row);
  } else {
    normalise(row, operation.get<double>("eps", 1e-5));
  }
  for (double value : row) {
    if (cursors.size() > 1) {
      value *= read_as<double>(cursors[1]);
    }
    if (cursors.size() > 2) {
      value += read_as<double>(cursors[2]);
    }
    output.write(value);
  }
}

}  // namespace

Tensor perform_reduction(const Step& step) {
  const ir::Operation& operation = step.operation;
  const Tensor& operand = step.tensor(0);
  Tensor result =
      step.new_result(reduced_shape(operand, operation.dims, operation.get<bool>("keepdim")));
  const Tensor rows = with_dims_last(operand, operation.dims);
  const std::int64_t length = row_length(operand, operation.dims);
  const auto reduce = is_float(operand.dtype()) ? reduce_row<double> : reduce_row<std::int64_t>;
  Cursor input(rows);
  Cursor output(result);
  for (std::int64_t left = result.element_count(); left > 0; --left) {
    output.write(reduce(operation.opcode, input, length));
  }
  return result;
}

Tensor perform_argsort(const Step& step) {
  const Tensor& operand = step.tensor(0);
  Shape shape = shape_of(operand);
  const std::int64_t length = shape[step.dim()];
  const std::int64_t count = shape[step.dim()] = step.size("count", length);
  Tensor result = step.new_result(shape);
  const Tensor rows = with_dims_last(operand, step.operation.dims);
  const Tensor result_rows = with_dims_last(result, step.operation.dims);
  const auto sort =
      is_float(operand.dtype()) ? sorted_positions<double> : sorted_positions<std::int64_t>;
  Cursor input(rows);
  Cursor output(result_rows);
  for (std::int64_t left = result.element_count(); left > 0; left -= count) {
    const Shape positions = sort(input, length, step.operation.get<bool>("descending"));
    std::for_each_n(positions.begin(), count, [&](std::int64_t each) { output.write(each); });
  }
  return result;
}

Tensor perform_row(const Step& step) {
  const ir::Operation& operation = step.operation;
  Tensor result = step.new_result(step.tensor(0).shape());
  std::vector<Tensor> inputs;
  for (const Datum& operand : step.operands) {
    inputs.push_back(
        with_dims_last(expanded(std::get<Tensor>(operand), result.shape()), operation.dims));
  }
  std::vector<Cursor> cursors(inputs.begin(), inputs.end());
  const Tensor result_rows = with_dims_last(result, operation.dims);
  Cursor output(result_rows);
  const std::int64_t length = row_length(result, operation.dims);
  for (std::int64_t left = result.element_count(); left > 0; left -= length) {
    if (operation.opcode != Opcode::cumsum) {
      write_scaled_row(operation, cursors, output, length);
    } else if (is_float(result.dtype())) {
      write_running_sums<double>(cursors[0], output, length);
    } else {
      write_running_sums<std::int64_t>(cursors[0], output, length);
    }
  }
  return result;
}

}  // namespace hostjit::interp
