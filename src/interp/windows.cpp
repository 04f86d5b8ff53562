// Convolution and pooling, by their definitions. Floats accumulate in `double`, and integers wrap.
#include "ir/windows.hpp"

#include <cmath>

#include "interp/step.hpp"
#include "runtime/abi.hpp"

namespace hostjit::interp {
namespace {

using ir::Opcode;

template <typename T>
using Stored = std::conditional_t<std::is_floating_point_v<T>, double, std::int64_t>;

template <typename T>
std::vector<T> elements_of(const Tensor& tensor) {
  std::vector<T> elements(tensor.element_count());
  Cursor cursor(tensor);
  std::ranges::generate(elements,
                        [&] { return static_cast<T>(std::get<Stored<T>>(cursor.read())); });
  return elements;
}

template <typename T>
void write_all(const std::vector<T>& elements, const Tensor& result) {
  Cursor cursor(result);
  std::ranges::for_each(elements, [&](T each) { cursor.write(static_cast<Stored<T>>(each)); });
}

// A convolution, its transpose and the gradient of its filters are sums of the same products.
template <typename T>
void convolve(const Step& step, const Tensor& result) {
  const bool is_gradient = step.operation.opcode == Opcode::convolution_gradient;
  const bool is_transposed = step.operation.get<bool>("transposed");
  const Extents filters = (is_gradient ? result : step.tensor(1)).shape();
  const std::int64_t groups = step.size("groups", 1);
  const std::int64_t taps = count_of(filters.subspan(1, filters.size() - 2));
  const std::int64_t first = filters.front();
  const std::int64_t last = filters.back();
  const std::vector<T> image = elements_of<T>(step.tensor(0));
  const std::vector<T> other = elements_of<T>(step.tensor(1));
  std::vector<T> sums(result.element_count());
  if (step.operands.size() > 2 && !window_method_of(step.operation)) {
    sums = elements_of<T>(expanded(step.tensor(2), result.shape()));
  }
  const auto add = [&](std::int64_t pixel, std::int64_t tap, std::int64_t source) {
    for (std::int64_t outer = 0; outer < first; ++outer) {
      const std::int64_t filter = (outer * taps + tap) * last;
      const std::int64_t one = (is_transposed ? source : pixel) * first + outer;
      const std::int64_t many =
          ((is_transposed ? pixel : source) * groups + outer / (first / groups)) * last;
      for (std::int64_t inner = 0; inner < last; ++inner) {
        if (is_gradient) {
          sums[filter + inner] += other[one] * image[many + inner];
        } else if (is_transposed) {
          sums[many + inner] += image[one] * other[filter + inner];
        } else {
          sums[one] += image[many + inner] * other[filter + inner];
        }
      }
    }
  };
  for_each_tap(step, (is_gradient ? step.tensor(1) : result).shape(), add);
  write_all(sums, result);
}

template <typename T>
void pool(const Step& step, const Tensor& result) {
  const auto reduce = step.operation.get<std::string>("reduce");
  const Tensor& input = step.tensor(0);
  const std::int64_t channels = input.shape().back();
  const std::int64_t plane = count_of(input.shape().subspan(1, input.rank() - 2));
  const std::vector<T> image = elements_of<T>(input);
  const T start =
      reduce == "sum" ? 0 : static_cast<T>(std::get<Stored<T>>(least_of(input.dtype())));
  std::vector<T> values(result.element_count(), start);
  std::vector<std::int64_t> places(values.size(), -1);
  for_each_tap(step, result.shape(),
               [&](std::int64_t pixel, std::int64_t /*tap*/, std::int64_t source) {
                 for (std::int64_t channel = 0; channel < channels; ++channel) {
                   const std::int64_t at = pixel * channels + channel;
                   const T value = image[source * channels + channel];
                   if (reduce == "sum") {
                     values[at] += value;
                   } else if (places[at] < 0 || std::isnan(value) ||
                              static_cast<Stored<T>>(value) > static_cast<Stored<T>>(values[at])) {
                     values[at] = value;
                     places[at] = source % plane;
                   }
                 }
               });
  reduce == "argmax" ? write_all(places, result) : write_all(values, result);
}

}  // namespace

void for_each_tap(const Step& step, Extents counts,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit) {
  struct Dim {
    std::int64_t size, stride, dilation, before;
  };
  const ir::Windows windows = windows_of(step.operation);
  const auto value_of = [&](ir::Size size) { return step.surroundings.value_of(size); };
  std::vector<Dim> dims;
  dims.reserve(windows.dims.size());
  for (const ir::Window& each : windows.dims) {
    dims.push_back({value_of(each.size), value_of(each.stride), value_of(each.dilation),
                    value_of(each.before)});
  }
  const Extents sizes = step.tensor(0).shape();
  const std::function<void(std::size_t, std::int64_t, std::int64_t, std::int64_t)> walk =
      [&](std::size_t dim, std::int64_t pixel, std::int64_t tap, std::int64_t source) {
        if (dim == dims.size()) {
          return visit(pixel, tap, source);
        }
        const Dim& each = dims[dim];
        // A transposed one walks the windows of its result.
        const std::int64_t windows_here = (windows.is_transposed ? sizes : counts)[dim + 1];
        const std::int64_t length = (windows.is_transposed ? counts : sizes)[dim + 1];
        for (std::int64_t window = 0; window < windows_here; ++window) {
          for (std::int64_t at = 0; at < each.size; ++at) {
            const std::int64_t place = window * each.stride + at * each.dilation - each.before;
            if (place >= 0 && place < length) {
              walk(dim + 1, pixel * counts[dim + 1] + (windows.is_transposed ? place : window),
                   tap * each.size + at,
                   source * sizes[dim + 1] + (windows.is_transposed ? window : place));
            }
          }
        }
      };
  for (std::int64_t image = 0; image < counts.front(); ++image) {
    walk(0, image, 0, image);
  }
}

Tensor perform_window(const Step& step) {
  Tensor result = step.new_result(step.declared_shape());
  const bool is_real = is_float(step.tensor(0).dtype());
  if (result.element_count() > 0) {
    (step.operation.opcode == Opcode::pool ? is_real ? pool<double> : pool<std::uint64_t>
     : is_real                             ? convolve<double>
                                           : convolve<std::uint64_t>)(step, result);
  }
  return result;
}

// Only the runtime reads this layout, so it is the runtime's own.
Tensor perform_pack_filters(const Step& step) {
  const Tensor& given = step.tensor(0);
  const ir::Windows windows = windows_of(step.operation);
  Tensor result = step.new_result(step.declared_shape());
  runtime::Filters filters{
      static_cast<const std::byte*>(given.data()),
      static_cast<std::byte*>(result.data()),
      static_cast<std::int64_t>(given.dtype()),
      static_cast<std::int64_t>(window_method_of(step.operation).value_or(WindowMethod::direct)),
      windows.is_transposed ? 1 : 0,
      step.size("groups", 1),
      given.shape().front(),
      given.strides().front(),
      given.shape().back(),
      given.strides().back(),
      {{1, 1, 1, 0}, {1, 1, 1, 0}, {1, 1, 1, 0}}};
  for (std::size_t dim = 0; const ir::Window& each : windows.dims) {
    filters.dims[std::size(filters.dims) - windows.dims.size() + dim] = {
        given.shape()[dim + 1], step.surroundings.value_of(each.stride),
        step.surroundings.value_of(each.dilation), given.strides()[dim + 1]};
    ++dim;
  }
  runtime::hostjit_pack_filters(nullptr, &filters);
  return result;
}

}  // namespace hostjit::interp
