// The shape rules of the operations that compute a tensor.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir::rules {
namespace {

using MaybeDType = std::optional<DType>;

// Operands of lower standing count only if they are of a higher kind: bool, integer, float.
MaybeDType outrank(MaybeDType higher, MaybeDType lower) {
  if (!higher || !lower) {
    return higher ? higher : lower;
  }
  const bool raises = *higher == DType::boolean || (is_float(*lower) && !is_float(*higher));
  return raises ? promote(*higher, *lower) : *higher;
}

bool has_tensor_operand(const Inference& in) {
  return std::ranges::any_of(in.operation().operands, &Value::is_tensor);
}

DType promoted_dtype(const Inference& in, std::size_t first) {
  const bool with_tensors = has_tensor_operand(in);
  MaybeDType dimensioned;
  MaybeDType rank_zero;
  MaybeDType scalars;
  for (std::size_t position = first; position < in.operand_count(); ++position) {
    const Type& type = in.operand(position).type;
    MaybeDType& group = !type.is_tensor ? scalars : type.rank() == 0 ? rank_zero : dimensioned;
    const bool default_float = with_tensors && !type.is_tensor && type.dtype == DType::f64;
    const DType dtype = default_float ? DType::f32 : type.dtype;
    group = promote(group.value_or(dtype), dtype);
  }
  return outrank(dimensioned, outrank(rank_zero, scalars)).value_or(DType::boolean);
}

std::string describe_operands(const Inference& in, std::size_t first = 0) {
  std::vector<std::string> parts;
  for (std::size_t position = first; position < in.operand_count(); ++position) {
    parts.push_back(in.describe(position));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

std::vector<Size> broadcast_operands(Inference& in, std::size_t first = 0) {
  std::vector<Size> shape;
  for (std::size_t position = first; position < in.operand_count(); ++position) {
    shape = in.broadcast(shape, in.operand(position).type.shape, [&] {
      return in.needs("shapes that broadcast", describe_operands(in, first));
    });
  }
  return shape;
}

void set_elementwise_result(Inference& in, DType dtype) {
  in.set_result(has_tensor_operand(in) ? Type::dense(dtype, broadcast_operands(in))
                                       : Type::scalar(dtype));
}

void require_float(const Inference& in) {
  if (!is_float(in.tensor(0).dtype)) {
    in.refuse("a tensor of floats", in.describe(0));
  }
}

void require_indices(const Inference& in, std::size_t position) {
  const DType dtype = in.tensor(position).dtype;
  if (dtype != DType::i64 && dtype != DType::i32) {
    in.refuse("indices of i64 or i32", in.describe(position));
  }
}

// Sets the operation's dimensions from `dims=` or `dim=`, or else from `fallback`. None means all.
const std::vector<int>& working_dims(Inference& in, std::vector<Size> fallback = {}) {
  Operation& operation = in.operation();
  const auto* single = operation.find<Size>("dim");
  const std::vector<Size> named =
      single != nullptr ? std::vector{*single} : operation.get("dims", std::move(fallback));
  for (const Size dim : named) {
    operation.dims.push_back(in.dimension(*dim.constant(), in.operand(0), true));
  }
  std::ranges::sort(operation.dims);
  if (std::ranges::adjacent_find(operation.dims) != operation.dims.end()) {
    in.fail(fmt::format("{} names a dimension twice", in.name()));
  }
  if (named.empty() || in.tensor(0).rank() == 0) {
    operation.dims.resize(in.tensor(0).shape.size());
    std::iota(operation.dims.begin(), operation.dims.end(), 0);
  }
  return operation.dims;
}

DType sum_dtype(DType dtype) { return is_float(dtype) ? dtype : DType::i64; }

void require_matrix_dtypes(const Inference& in) {
  for (std::size_t position = 0; position < in.operand_count(); ++position) {
    if (in.tensor(position).rank() == 0 || in.tensor(position).dtype == DType::boolean) {
      in.refuse("tensors of numbers, of rank 1 or more", in.describe(position));
    }
    const DType dtype = in.tensor(position).dtype;
    const bool widens = position == 1 && is_half(dtype) && in.tensor(0).dtype == DType::f32;
    if (dtype != in.tensor(0).dtype && !widens) {
      in.refuse("equal dtypes", in.describe(0, position));
    }
  }
}

// The shape of what the operands from `first` on, as indices, pick from operand 0.
std::vector<Size> picked_shape(Inference& in, std::size_t first) {
  const Type& table = in.tensor(0);
  const std::size_t count = in.operand_count() - first;
  if (count > table.shape.size()) {
    in.refuse("at most one index for each dimension",
              fmt::format("has {} and {}", count, in.describe(0)));
  }
  for (std::size_t position = first; position < in.operand_count(); ++position) {
    require_indices(in, position);
  }
  std::vector<Size> shape = broadcast_operands(in, first);
  std::ranges::copy(std::span(table.shape).subspan(count), std::back_inserter(shape));
  return shape;
}

// That operand `position` has the dtype of operand 0, and broadcasts to `shape`.
void require_fit(Inference& in, std::size_t position, std::span<const Size> shape,
                 const Inference::Message& message) {
  const Type& type = in.tensor(position);
  if (type.dtype != in.tensor(0).dtype || type.shape.size() > shape.size()) {
    in.fail(message());
  }
  for (std::size_t back = 1; back <= type.shape.size(); ++back) {
    if (const Size size = type.shape[type.shape.size() - back]; size != 1) {
      in.require_equal(shape[shape.size() - back], size, message);
    }
  }
}

void require_update(Inference& in) {
  const std::vector<Size>& shape = in.operation().shape = picked_shape(in, 2);
  if (shape.size() > max_rank) {
    in.fail(fmt::format("the indices pick rank {}, but the limit is {}", shape.size(), max_rank));
  }
  require_fit(in, 1, shape, [&] {
    return in.needs("values of its operand's dtype that broadcast to what the indices pick",
                    describe_operands(in));
  });
}

}  // namespace

void elementwise(Inference& in) {
  const Promotion promotion = in.operation().info().promotion;
  DType dtype = promoted_dtype(in, 0);
  if (promotion == Promotion::floating && !is_float(dtype)) {
    dtype = has_tensor_operand(in) ? DType::f32 : DType::f64;
  }
  if (promotion == Promotion::numeric && dtype == DType::boolean) {
    in.refuse("numbers", describe_operands(in));
  }
  if (promotion == Promotion::bitwise && is_float(dtype)) {
    in.refuse("bools or integers", describe_operands(in));
  }
  in.operation().operand_dtype = dtype;
  set_elementwise_result(in, promotion == Promotion::comparison ? DType::boolean : dtype);
}

void gelu(Inference& in) {
  const auto form = in.operation().get<std::string>("approximate", "none");
  if (form != "none" && form != "tanh") {
    in.fail(R"('approximate' of gelu must be "none" or "tanh")");
  }
  elementwise(in);
}

void shift(Inference& in) {
  if (const DType dtype = promoted_dtype(in, 0); is_float(dtype) || dtype == DType::boolean) {
    in.refuse("integers", describe_operands(in));
  }
  elementwise(in);
}

void random_bits(Inference& in) {
  if (in.operand(0).type.dtype != DType::i64 || in.operand(1).type.dtype != DType::i64) {
    in.refuse("a key and a counter of i64", describe_operands(in));
  }
  elementwise(in);
}

void where(Inference& in) {
  if (in.operand(0).type.dtype != DType::boolean) {
    in.refuse("a condition of bool", in.describe(0));
  }
  in.operation().operand_dtype = promoted_dtype(in, 1);
  set_elementwise_result(in, in.operation().operand_dtype);
}

void cast(Inference& in) {
  const auto dtype = in.operation().get<DType>("dtype");
  if (!in.operand(0).is_tensor() && dtype != DType::i64 && dtype != DType::f64 &&
      dtype != DType::boolean) {
    in.fail(fmt::format("a scalar is i64, f64 or bool; `full(…) : {}[]` makes a tensor of one",
                        name_of(dtype)));
  }
  in.operation().operand_dtype = in.operand(0).type.dtype;
  set_elementwise_result(in, dtype);
}

void copy(Inference& in) {
  in.operation().operand_dtype = in.tensor(0).dtype;
  set_elementwise_result(in, in.tensor(0).dtype);
}

void reduction(Inference& in) {
  const Type& input = in.tensor(0);
  const Opcode opcode = in.operation().opcode;
  if (opcode == Opcode::mean) {
    require_float(in);
  }
  const bool accumulates = opcode == Opcode::sum || opcode == Opcode::prod;
  const std::vector<int>& dims = working_dims(in);
  std::vector<Size> shape;
  for (int dim = 0; dim < input.rank(); ++dim) {
    const Size size = input.shape[static_cast<std::size_t>(dim)];
    if (!std::ranges::binary_search(dims, dim)) {
      shape.push_back(size);
      continue;
    }
    if (!accumulates && opcode != Opcode::mean) {
      in.require_at_most(1, size, [&] {
        return in.needs(fmt::format("an element in dimension {}", dim), in.describe(0));
      });
    }
    if (in.operation().get<bool>("keepdim")) {
      shape.emplace_back(1);
    }
  }
  const DType dtype = accumulates ? sum_dtype(input.dtype) : input.dtype;
  in.set_result(Type::dense(opcode == Opcode::argmax ? DType::i64 : dtype, std::move(shape)));
}

void row(Inference& in) {
  if (in.operation().opcode == Opcode::softmax) {
    require_float(in);
  }
  const Type& input = in.tensor(0);
  working_dims(in);
  in.set_result(Type::dense(sum_dtype(input.dtype), input.shape));
}

void layer_norm(Inference& in) {
  require_float(in);
  const Type& input = in.tensor(0);
  working_dims(in, {-1});
  for (std::size_t position = 1; position < in.operand_count(); ++position) {
    require_fit(in, position, input.shape, [&] {
      return in.needs("a weight and a bias of its input's dtype that broadcast to it",
                      in.describe(0, position));
    });
  }
  in.set_result(Type::dense(input.dtype, input.shape));
}

void matmul(Inference& in) {
  require_matrix_dtypes(in);
  const std::span<const Size> left = in.tensor(0).shape;
  const std::span<const Size> right = in.tensor(1).shape;
  const auto batch = [](std::span<const Size> shape) {
    return shape.first(std::max<std::size_t>(shape.size(), 2) - 2);
  };
  in.require_equal(left.back(), right[batch(right).size()],
                   [&] { return in.needs("equal inner sizes", in.describe(0, 1)); });
  std::vector<Size> shape = in.broadcast(batch(left), batch(right), [&] {
    return in.needs("batches that broadcast", in.describe(0, 1));
  });
  if (left.size() > 1) {
    shape.push_back(left[left.size() - 2]);
  }
  if (right.size() > 1) {
    shape.push_back(right.back());
  }
  in.set_result(Type::dense(in.tensor(0).dtype, std::move(shape)));
}

void linear(Inference& in) {
  require_matrix_dtypes(in);
  const Type& weight = in.tensor(1);
  if (weight.rank() != 2) {
    in.refuse("a weight of rank 2", in.describe(1));
  }
  std::vector<Size> shape = in.tensor(0).shape;
  if (in.operation().get<bool>("flatten")) {
    if (shape.size() < 2) {
      in.refuse("an input of rank 2 or more to flatten", in.describe(0));
    }
    const Size run = shape.back();
    shape.pop_back();
    shape.back() = shape.back() * run;
  }
  in.require_equal(shape.back(), weight.shape[1],
                   [&] { return in.needs("equal last sizes", in.describe(0, 1)); });
  shape.back() = weight.shape[0];
  if (in.operand_count() == 3) {
    const auto message = [&] {
      return in.needs("one bias for each row of the weight", in.describe(1, 2));
    };
    if (in.tensor(2).rank() != 1) {
      in.fail(message());
    }
    shape.back() = in.require_equal(weight.shape[0], in.tensor(2).shape[0], message);
  }
  in.set_result(Type::dense(in.tensor(0).dtype, std::move(shape)));
}

void full(Inference& in) {
  in.operation().operand_dtype = in.scalar(0).dtype;
  in.set_result(in.declared_type());
}

void arange(Inference& in) {
  const Size count = in.as_size(0);
  in.require_non_negative(count);
  in.set_result(Type::dense(DType::i64, {count}));
}

void concat(Inference& in) {
  std::vector<Size> shape = in.tensor(0).shape;
  const int dim = in.dimension(in.operation().integer("dim"), in.operand(0));
  in.operation().dims = {dim};
  std::vector<Size> lengths;
  for (std::size_t position = 0; position < in.operand_count(); ++position) {
    const Type& part = in.tensor(position);
    const auto message = [&] {
      return in.needs(fmt::format("equal shapes but for dimension {}", dim),
                      in.describe(0, position));
    };
    if (part.shape.size() != shape.size()) {
      in.fail(message());
    }
    for (std::size_t each = 0; each < shape.size(); ++each) {
      if (std::cmp_equal(each, dim)) {
        lengths.push_back(part.shape[each]);
      } else {
        shape[each] = in.require_equal(shape[each], part.shape[each], message);
      }
    }
  }
  shape[static_cast<std::size_t>(dim)] = sum(lengths);
  in.set_result(Type::dense(promoted_dtype(in, 0), std::move(shape)));
}

void index_select(Inference& in) {
  require_indices(in, 1);
  std::vector<Size> shape = in.tensor(0).shape;
  const int dim = in.dimension(in.operation().integer("dim"), in.operand(0));
  in.operation().dims = {dim};
  const std::vector<Size> picked =
      in.tensor(1).rank() == 0 ? std::vector<Size>{1} : in.tensor(1).shape;
  shape.insert(shape.erase(shape.begin() + dim), picked.begin(), picked.end());
  in.set_result(Type::dense(in.tensor(0).dtype, std::move(shape)));
}

void index(Inference& in) { in.set_result(Type::dense(in.tensor(0).dtype, picked_shape(in, 1))); }

void index_put(Inference& in) {
  require_update(in);
  in.set_result(Type::dense(in.tensor(0).dtype, in.tensor(0).shape));
}

void scatter(Inference& in) {
  require_update(in);
  in.require_destination(in.operand(0), in.tensor(0));
}

void argsort(Inference& in) {
  std::vector<Size> shape = in.tensor(0).shape;
  const int dim = in.dimension(in.operation().integer("dim", -1), in.operand(0));
  in.operation().dims = {dim};
  Size& length = shape[static_cast<std::size_t>(dim)];
  const auto count = in.operation().get<Size>("count", length);
  in.require_non_negative(count);
  in.require_at_most(count, length, [&] {
    return in.needs(fmt::format("a count of at most the size of dimension {}", dim),
                    fmt::format("it is {} and {}", in.text(count), in.describe(0)));
  });
  length = count;
  in.set_result(Type::dense(DType::i64, std::move(shape)));
}

}  // namespace hostjit::ir::rules
