#include "display.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "elements.hpp"

namespace hostjit::cli {
namespace {

constexpr std::int64_t max_elements_shown = 1000;
constexpr std::int64_t widest_edge = 3;

// How many indices to show at each end of a dimension.
std::int64_t edge_for(const Tensor& tensor) {
  if (tensor.element_count() <= max_elements_shown) {
    return max_elements_shown;
  }
  std::int64_t shown = 1;
  for (const std::int64_t size : tensor.shape()) {
    shown *= std::min(size, 2 * widest_edge);
  }
  return shown <= max_elements_shown ? widest_edge : 1;
}

std::string values_text(const Tensor& tensor, std::int64_t edge, std::size_t dim,
                        std::int64_t offset) {
  if (dim == tensor.rank()) {
    return element_text(tensor.dtype(), load_element(tensor.dtype(), address_in(tensor, offset)));
  }
  const std::string separator = dim + 1 == tensor.rank() ? ", " : ",\n" + std::string(dim + 1, ' ');
  const std::int64_t size = tensor.shape()[dim];
  std::string text = "[";
  for (std::int64_t index = 0; index < size; ++index) {
    text += index == 0 ? "" : separator;
    if (index == edge && size > 2 * edge) {
      text += "..." + separator;
      index = size - edge;
    }
    text += values_text(tensor, edge, dim + 1, offset + index * tensor.strides()[dim]);
  }
  return text + "]";
}

std::string statistics_text(const Tensor& tensor) {
  // A broadcast dimension changes none of the figures, however long it is.
  std::vector shape(tensor.shape().begin(), tensor.shape().end());
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    shape[dim] = tensor.strides()[dim] == 0 ? 1 : shape[dim];
  }
  const Tensor distinct(tensor.dtype(), tensor.data(), shape, tensor.strides());
  const Tensor dense = distinct.is_dense() ? distinct : distinct.clone();
  const std::int64_t count = dense.element_count();
  Exact least = NAN;
  Exact most = NAN;
  Exact sum = 0;
  std::int64_t numbers = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    const Exact value = load_element(dense.dtype(), address_in(dense, index));
    if (!std::isnan(value)) {
      least = numbers == 0 ? value : std::min(least, value);
      most = numbers == 0 ? value : std::max(most, value);
      sum += value;
      ++numbers;
    }
  }
  const std::int64_t nans = (count - numbers) * (tensor.element_count() / count);
  return fmt::format("min {}, max {}, mean {:.6g}{}", element_text(dense.dtype(), least),
                     element_text(dense.dtype(), most),
                     numbers == 0 ? NAN : static_cast<double>(sum / numbers),
                     nans == 0 ? "" : fmt::format(", leaving out {} NaN", nans));
}

// `amount` is in the first unit, and each unit is `step` of the one before.
std::string scaled_text(double amount, double step, std::span<const std::string_view> units) {
  std::size_t unit = 0;
  for (; amount >= step && unit + 1 < units.size(); ++unit) {
    amount /= step;
  }
  return fmt::format("{:.4g} {}", amount, units[unit]);
}

}  // namespace

std::string datum_text(const Datum& datum) {
  const Tensor tensor = as_tensor(datum);
  const std::int64_t count = tensor.element_count();
  const std::string values = count == 0 ? "[]" : values_text(tensor, edge_for(tensor), 0, 0);
  if (!std::holds_alternative<Tensor>(datum)) {
    return fmt::format("{} = {}", name_of(tensor.dtype()), values);
  }
  return fmt::format("{} ={}{}{}", type_text(tensor), tensor.rank() > 1 && count > 0 ? '\n' : ' ',
                     values, count > max_elements_shown ? '\n' + statistics_text(tensor) : "");
}

std::string bytes_text(std::int64_t bytes) {
  constexpr std::array<std::string_view, 7> units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  return scaled_text(static_cast<double>(bytes), 1024, units);
}

std::string seconds_text(double seconds) {
  constexpr std::array<std::string_view, 4> units{"ns", "us", "ms", "s"};
  return scaled_text(seconds * 1e9, 1000, units);
}

}  // namespace hostjit::cli
