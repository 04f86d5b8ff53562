// The shape rules of `lu`, `cholesky` and `solve_triangular`.
#include "ir/inference.hpp"
#include "ir/rules.hpp"

namespace hostjit::ir::rules {
namespace {

const Type& square_matrices(Inference& in) {
  const Type& type = in.tensor(0);
  if ((type.dtype != DType::f32 && type.dtype != DType::f64) || type.rank() < 2) {
    in.refuse("matrices of f32 or f64", in.describe(0));
  }
  in.require_equal(*(type.shape.end() - 2), type.shape.back(),
                   [&] { return in.needs("square matrices", in.describe(0)); });
  return type;
}

}  // namespace

void factorization(Inference& in) {
  const Type& type = square_matrices(in);
  std::vector<Size> shape = type.shape;
  *(shape.end() - 2) = shape.back() + (in.operation().opcode == Opcode::lu ? 1 : 0);
  in.set_result(Type::dense(type.dtype, std::move(shape)));
}

void solve_triangular(Inference& in) {
  const Type& matrix = square_matrices(in);
  const Type& sides = in.tensor(1);
  if (sides.dtype != matrix.dtype || sides.rank() != matrix.rank()) {
    in.refuse("equal dtypes and ranks", in.describe(0, 1));
  }
  for (std::size_t dim = 0; dim + 1 < sides.shape.size(); ++dim) {
    in.require_equal(matrix.shape[dim], sides.shape[dim],
                     [&] { return in.needs("equal sizes but for the last", in.describe(0, 1)); });
  }
  in.set_result(Type::dense(sides.dtype, sides.shape));
}

}  // namespace hostjit::ir::rules
