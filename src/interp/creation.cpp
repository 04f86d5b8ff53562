// The operations that fill, join, gather and scatter.
#include <fmt/format.h>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

[[noreturn]] void refuse_index(std::int64_t index, std::int64_t size) {
  throw Failure(fmt::format("index {} is out of range for a dimension of size {}", index, size));
}

void append_elements(const Tensor& tensor, Cursor& output) {
  Cursor input(tensor);
  for (std::int64_t left = tensor.element_count(); left > 0; --left) {
    output.write(input.read());
  }
}

Tensor full(const Step& step) {
  Tensor result = step.new_result(step.declared_shape());
  const Number value = number_of(step.operands[0]);
  Cursor output(result);
  for (std::int64_t left = result.element_count(); left > 0; --left) {
    output.write(value);
  }
  return result;
}

Tensor arange(const Step& step) {
  const std::int64_t count = std::get<std::int64_t>(step.operands[0]);
  Tensor result = step.new_result(Shape{count});
  Cursor output(result);
  for (std::int64_t value = 0; value < count; ++value) {
    output.write(value);
  }
  return result;
}

Tensor concat(const Step& step) {
  const std::size_t dim = step.dim();
  Shape shape = shape_of(step.tensor(0));
  for (const Datum& part : step.operands.subspan(1)) {
    if (__builtin_add_overflow(shape[dim], std::get<Tensor>(part).shape()[dim], &shape[dim])) {
      throw ir::SizeError("a size overflows 64 bits");
    }
  }
  Tensor result = step.new_result(shape);
  std::int64_t start = 0;
  for (const Datum& operand : step.operands) {
    const auto& part = std::get<Tensor>(operand);
    copy_elements(part, narrowed(result, dim, start, part.shape()[dim]));
    start += part.shape()[dim];
  }
  return result;
}

Tensor index_select(const Step& step) {
  const Tensor& table = step.tensor(0);
  const Tensor ids = step.tensor(1).rank() == 0 ? unsqueezed(step.tensor(1), 0) : step.tensor(1);
  const std::size_t dim = step.dim();
  Shape shape = shape_of(table);
  shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(dim)), ids.shape().begin(),
               ids.shape().end());
  Tensor result = step.new_result(shape);
  if (result.element_count() == 0) {
    return result;
  }
  Shape flat_shape = shape_of(table);
  flat_shape[dim] = ids.element_count();
  const Tensor flat(result.dtype(), result.data(), flat_shape);
  Cursor cursor(ids);
  for (std::int64_t position = 0; position < flat_shape[dim]; ++position) {
    const auto id = std::get<std::int64_t>(cursor.read());
    if (id < 0 || id >= table.shape()[dim]) {
      refuse_index(id, table.shape()[dim]);
    }
    copy_elements(selected(table, dim, id), selected(flat, dim, position));
  }
  return result;
}

// The parts of a tensor that index tensors pick along its leading dimensions.
class Picks {
 public:
  Picks(Tensor table, std::span<const Datum> indices) : table_(std::move(table)), given_(indices) {
    for (const Datum& operand : indices) {
      index_shape_ = broadcast(index_shape_, std::get<Tensor>(operand).shape());
    }
  }

  Shape shape() const {
    Shape shape = index_shape_;
    shape.insert(shape.end(), table_.shape().begin() + std::ssize(given_), table_.shape().end());
    return shape;
  }

  // In row-major order of the indices.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    if (count_of(shape()) == 0) {
      return;
    }
    std::vector<Tensor> indices;
    indices.reserve(given_.size());
    for (const Datum& operand : given_) {
      indices.push_back(expanded(std::get<Tensor>(operand), index_shape_));
    }
    std::vector<Cursor> cursors(indices.begin(), indices.end());
    for (std::int64_t left = count_of(index_shape_); left > 0; --left) {
      Tensor part = table_;
      for (Cursor& cursor : cursors) {
        const auto id = std::get<std::int64_t>(cursor.read());
        const std::int64_t size = part.shape()[0];
        if (id < -size || id >= size) {
          refuse_index(id, size);
        }
        part = selected(part, 0, id < 0 ? id + size : id);
      }
      visit(part);
    }
  }

 private:
  Tensor table_;
  std::span<const Datum> given_;
  Shape index_shape_;
};

Tensor index(const Step& step) {
  const Picks picks(step.tensor(0), step.operands.subspan(1));
  Tensor result = step.new_result(picks.shape());
  Cursor output(result);
  picks.for_each([&](const Tensor& part) { append_elements(part, output); });
  return result;
}

Tensor index_put(const Step& step) {
  Tensor result = step.new_result(step.tensor(0).shape());
  copy_elements(step.tensor(0), result);
  put_values(step, result);
  return result;
}

// Both are of one kind.
Number plus(Number left, Number right) {
  if (const auto* integer = std::get_if<std::int64_t>(&left)) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(*integer) +
                                     static_cast<std::uint64_t>(std::get<std::int64_t>(right)));
  }
  const auto* real = std::get_if<double>(&left);
  return real != nullptr ? Number(*real + std::get<double>(right))
                         : Number(std::get<bool>(left) || std::get<bool>(right));
}

}  // namespace

void put_values(const Step& step, const Tensor& target) {
  const Picks picks(target, step.operands.subspan(2));
  const Tensor values = expanded(step.tensor(1), picks.shape());
  const bool accumulates = step.operation.get<bool>("accumulate");
  const DType dtype = target.dtype();
  Cursor input(values);
  picks.for_each([&](const Tensor& part) {
    Cursor output(part);
    for (std::int64_t left = part.element_count(); left > 0; --left) {
      std::byte* place = output.next();
      const Number value = input.read();
      write_element(dtype, place, accumulates ? plus(read_element(dtype, place), value) : value);
    }
  });
}

Tensor perform_creation(const Step& step) {
  switch (step.operation.opcode) {
    case ir::Opcode::full:
      return full(step);
    case ir::Opcode::arange:
      return arange(step);
    case ir::Opcode::concat:
      return concat(step);
    case ir::Opcode::index_select:
      return index_select(step);
    case ir::Opcode::index:
      return index(step);
    case ir::Opcode::attention:
      return perform_attention(step);
    case ir::Opcode::lu:
    case ir::Opcode::cholesky:
    case ir::Opcode::solve_triangular:
      return perform_lapack(step);
    case ir::Opcode::pack_filters:
      return perform_pack_filters(step);
    case ir::Opcode::index_put:
      return index_put(step);
    case ir::Opcode::argsort:
      return perform_argsort(step);
    default:
      throw std::logic_error("the operation makes no tensor");
  }
}

}  // namespace hostjit::interp
