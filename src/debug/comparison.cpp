#include "debug/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "interp/layout.hpp"

namespace hostjit {
namespace {

std::string place_of(std::int64_t position, const Tensor& tensor) {
  std::vector<std::int64_t> indices(tensor.rank());
  for (std::size_t dim = tensor.rank(); dim-- > 0; position /= tensor.shape()[dim]) {
    indices[dim] = position % tensor.shape()[dim];
  }
  return fmt::format("[{}]", fmt::join(indices, ", "));
}

std::string text_of(const Number& number) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, number);
}

bool agree(const Number& got, const Number& wanted, double allowed) {
  const auto* left = std::get_if<double>(&got);
  const auto* right = std::get_if<double>(&wanted);
  return got == wanted ||
         (left != nullptr && right != nullptr &&
          (std::abs(*left - *right) <= allowed || (std::isnan(*left) && std::isnan(*right))));
}

}  // namespace

// Room for sums in another order, and for a few roundings of 16-bit floats in a row.
double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return 1e-9;
    case DType::f16:
      return 1e-2;
    case DType::bf16:
      return 5e-2;
    default:
      return 1e-4;
  }
}

double magnitude_of(const Tensor& tensor) {
  double largest = 0;
  interp::Cursor cursor(tensor);
  for (std::int64_t left = is_float(tensor.dtype()) ? tensor.element_count() : 0; left > 0;
       --left) {
    const double magnitude = std::abs(std::get<double>(cursor.read()));
    largest = std::isfinite(magnitude) ? std::max(largest, magnitude) : largest;
  }
  return largest;
}

std::optional<std::string> first_nan(const Tensor& tensor) {
  interp::Cursor cursor(tensor);
  const std::int64_t count = is_float(tensor.dtype()) ? tensor.element_count() : 0;
  for (std::int64_t position = 0; position < count; ++position) {
    if (std::isnan(std::get<double>(cursor.read()))) {
      return place_of(position, tensor);
    }
  }
  return std::nullopt;
}

std::optional<std::string> first_difference(const Tensor& got, const Tensor& wanted, double scale,
                                            double tolerance) {
  if (!std::ranges::equal(got.shape(), wanted.shape())) {
    return fmt::format("the shape [{}], not [{}]", fmt::join(got.shape(), ", "),
                       fmt::join(wanted.shape(), ", "));
  }
  const double allowed =
      std::max(tolerance, tolerance_of(wanted.dtype())) * std::max(scale, magnitude_of(wanted));
  interp::Cursor gotten(got);
  interp::Cursor expected(wanted);
  for (std::int64_t position = 0, count = got.element_count(); position < count; ++position) {
    const Number left = gotten.read();
    const Number right = expected.read();
    if (!agree(left, right, allowed)) {
      return fmt::format("{} at {}, not {}", text_of(left), place_of(position, got),
                         text_of(right));
    }
  }
  return std::nullopt;
}

}  // namespace hostjit
