// `lu`, `cholesky` and `solve_triangular`, by the textbook, in `double`.
#include <algorithm>
#include <cmath>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

using Matrix = std::vector<std::vector<double>>;

Matrix read(Cursor& cursor, std::size_t rows, std::size_t columns) {
  Matrix matrix(rows, std::vector<double>(columns));
  for (auto& row : matrix) {
    std::ranges::generate(row, [&] { return std::get<double>(cursor.read()); });
  }
  return matrix;
}

Matrix lu(Matrix a) {
  const std::size_t n = a.size();
  std::vector<double> pivots(n);
  for (std::size_t k = 0; k < n; ++k) {
    std::size_t best = k;
    for (std::size_t row = k + 1; row < n; ++row) {
      best = std::abs(a[row][k]) > std::abs(a[best][k]) ? row : best;
    }
    pivots[k] = static_cast<double>(best + 1);
    std::swap(a[k], a[best]);
    for (std::size_t row = k + 1; row < n && a[k][k] != 0; ++row) {
      a[row][k] /= a[k][k];
      for (std::size_t column = k + 1; column < n; ++column) {
        a[row][column] -= a[row][k] * a[k][column];
      }
    }
  }
  a.push_back(pivots);
  return a;
}

Matrix cholesky(const Matrix& a) {
  const std::size_t n = a.size();
  Matrix factor(n, std::vector<double>(n));
  for (std::size_t row = 0; row < n; ++row) {
    for (std::size_t column = 0; column <= row; ++column) {
      double rest = a[row][column];
      for (std::size_t k = 0; k < column; ++k) {
        rest -= factor[row][k] * factor[column][k];
      }
      factor[row][column] = column < row ? rest / factor[column][column]
                            : rest > 0   ? std::sqrt(rest)
                                         : NAN;
    }
    if (std::isnan(factor[row][row])) {
      std::fill_n(factor[row].begin(), row, NAN);
    }
  }
  return factor;
}

Matrix solved(const Matrix& a, Matrix b, bool is_upper, bool is_unit) {
  const std::size_t n = a.size();
  for (std::size_t step = 0; step < n; ++step) {
    const std::size_t row = is_upper ? n - 1 - step : step;
    for (std::size_t column = 0; column < b[row].size(); ++column) {
      for (std::size_t k = is_upper ? row + 1 : 0; k < (is_upper ? n : row); ++k) {
        b[row][column] -= a[row][k] * b[k][column];
      }
      b[row][column] /= is_unit ? 1 : a[row][row];
    }
  }
  return b;
}

}  // namespace

Tensor perform_lapack(const Step& step) {
  const ir::Opcode opcode = step.operation.opcode;
  const Tensor& last = step.tensor(step.operands.size() - 1);
  Shape shape = shape_of(last);
  const auto n = static_cast<std::size_t>(*(shape.end() - 2));
  *(shape.end() - 2) += opcode == ir::Opcode::lu ? 1 : 0;
  Tensor result = step.new_result(shape);
  Cursor matrices(step.tensor(0));
  Cursor sides(last);
  Cursor output(result);
  for (std::int64_t left = result.element_count(); left > 0;
       left -= *(shape.end() - 2) * shape.back()) {
    const Matrix a = read(matrices, n, n);
    for (const auto& row :
         opcode == ir::Opcode::lu ? lu(a)
         : opcode == ir::Opcode::cholesky
             ? cholesky(a)
             : solved(a, read(sides, n, shape.back()), step.operation.get<bool>("upper"),
                      step.operation.get<bool>("unit"))) {
      std::ranges::for_each(row, [&](double element) { output.write(element); });
    }
  }
  return result;
}

}  // namespace hostjit::interp
