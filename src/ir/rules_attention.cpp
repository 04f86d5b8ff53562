// The shape rule of `attention`.
#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir::rules {
namespace {

std::span<const Size> batch_of(const Type& type) {
  return std::span(type.shape).first(type.shape.size() - 2);
}

Size rows_of(const Type& type) { return type.shape[type.shape.size() - 2]; }

void require_mask(Inference& in, std::span<const Size> scores) {
  const Type& mask = in.tensor(3);
  if (mask.dtype != DType::boolean && mask.dtype != in.tensor(0).dtype) {
    in.refuse("a mask of bool or of the queries' dtype", in.describe(0, 3));
  }
  const auto message = [&] {
    return in.needs("a mask that broadcasts to queries by keys",
                    in.describe(0) + ", " + in.describe(1, 3));
  };
  if (mask.shape.size() > scores.size()) {
    in.fail(message());
  }
  scores = scores.last(mask.shape.size());
  for (std::size_t dim = 0; dim < scores.size(); ++dim) {
    if (mask.shape[dim] != 1) {
      in.require_equal(scores[dim], mask.shape[dim], message);
    }
  }
}

}  // namespace

void attention(Inference& in) {
  const Type& queries = in.tensor(0);
  if (!is_float(queries.dtype) || queries.rank() < 2) {
    in.refuse("tensors of floats, of rank 2 or more", in.describe(0));
  }
  std::vector<Size> shape(batch_of(queries).begin(), batch_of(queries).end());
  for (const std::size_t position : {1U, 2U}) {
    const Type& other = in.tensor(position);
    const bool widens = queries.dtype == DType::f32 && is_half(other.dtype);
    if ((other.dtype != queries.dtype && !widens) || other.rank() != queries.rank()) {
      in.refuse("equal dtypes and ranks", in.describe(0, position));
    }
    shape = in.broadcast(shape, batch_of(other), [&] {
      return in.needs("batches that broadcast", in.describe(0) + ", " + in.describe(1, 2));
    });
  }
  in.require_equal(queries.shape.back(), in.tensor(1).shape.back(),
                   [&] { return in.needs("queries and keys of one width", in.describe(0, 1)); });
  const Size keys = in.require_equal(rows_of(in.tensor(1)), rows_of(in.tensor(2)), [&] {
    return in.needs("one value for each key", in.describe(1, 2));
  });
  shape.insert(shape.end(), {rows_of(queries), keys});
  if (in.operand_count() == 4) {
    require_mask(in, shape);
  }
  shape.back() = in.tensor(2).shape.back();
  in.set_result(Type::dense(queries.dtype, std::move(shape)));
}

}  // namespace hostjit::ir::rules
