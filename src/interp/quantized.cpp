// The operations over quantised bytes. A group's sum is exact, and groups add up in `double`.
#include "ir/quantized.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "interp/step.hpp"

namespace hostjit::interp {
namespace {

Tensor new_rows(const Step& step, Extents rows, std::int64_t length) {
  Shape shape(rows.begin(), rows.end());
  shape.push_back(length);
  return step.new_result(shape);
}

Extents rows_of(const Tensor& tensor) { return tensor.shape().first(tensor.rank() - 1); }

Tensor row_major(const Tensor& tensor) { return tensor.is_dense() ? tensor : tensor.clone(); }

RowGroup keep_group(std::span<const float> values, std::int8_t* codes) {
  RowGroup group{1, 0};
  for (const float value : values) {
    *codes = static_cast<std::int8_t>(std::nearbyint(std::fmin(std::fmax(value, -128), 127)));
    group.correction -= Quantized::zero * *codes++;
  }
  return group;
}

RowGroup round_group(std::span<const float> values, std::int8_t* codes) {
  float size = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) {
      return {NAN, 0};
    }
    size = std::max(size, std::abs(value));
  }
  // The inverse of a tiny size would overflow.
  const float boost = size < 0x1p-64F ? 0x1p64F : 1;
  const float inverse = size > 0 ? 127 / (size * boost) : 0;
  RowGroup group{size / 127, 0};
  for (const float value : values) {
    *codes = static_cast<std::int8_t>(std::nearbyint(value * boost * inverse));
    group.correction -= Quantized::zero * *codes++;
  }
  return group;
}

Tensor quantize(const Step& step, const Quantized& layout) {
  const Tensor input = row_major(step.tensor(0));
  Tensor result = new_rows(step, rows_of(input), layout.row_bytes());
  const std::span all(static_cast<const float*>(input.data()), input.element_count());
  auto* row = static_cast<std::int8_t*>(result.data());
  for (auto rest = all; !rest.empty(); rest = rest.subspan(layout.k), row += layout.row_bytes()) {
    std::fill_n(row, layout.row_bytes(), 0);
    for (std::int64_t at = 0; layout.format == Format::bf16 && at < layout.k; ++at) {
      const std::uint16_t bits = rounded_to_bf16(rest[at]);
      std::memcpy(row + 2 * at, &bits, sizeof bits);
    }
    for (std::int64_t at = 0; layout.format != Format::bf16 && at < layout.k; at += layout.group) {
      const auto round = layout.format == Format::whole ? keep_group : round_group;
      const RowGroup group =
          round(rest.subspan(at, std::min(layout.group, layout.k - at)), row + at);
      std::memcpy(row + layout.padded_k() + at / layout.group * sizeof group, &group, sizeof group);
    }
  }
  return result;
}

// Of one group of a rounded row, with one of the matrix.
double dot(const Quantized& layout, const std::int8_t* row, std::int64_t group,
           std::span<const float> weights) {
  const std::int64_t first = group * layout.group;
  double sum = 0;
  if (layout.format == Format::bf16) {
    for (std::int64_t at = 0; at < std::ssize(weights); ++at) {
      sum += std::get<double>(read_element(DType::bf16, row + 2 * (first + at))) * weights[at];
    }
    return sum;
  }
  RowGroup scaling{};
  std::memcpy(&scaling, row + layout.padded_k() + group * sizeof scaling, sizeof scaling);
  return std::inner_product(weights.begin(), weights.end(), row + first, sum) * scaling.scale;
}

Tensor linear(const Step& step, const Quantized& layout) {
  const Tensor input = row_major(step.tensor(0));
  const Tensor matrix = row_major(step.tensor(1));
  Tensor result = new_rows(step, rows_of(input), layout.n);
  std::vector<double> sums(result.element_count() / layout.n);
  std::array<float, Quantized::max_group> weights{};
  for (std::int64_t column = 0; column < layout.n && !sums.empty(); ++column) {
    std::ranges::fill(sums, 0);
    for (std::int64_t group = 0; group < layout.groups(); ++group) {
      const float scale =
          decode(layout, static_cast<std::byte*>(matrix.data()), column, group, weights.data());
      const auto* row = static_cast<const std::int8_t*>(input.data());
      const std::int64_t count = std::min(layout.group, layout.k - group * layout.group);
      for (double& sum : sums) {
        sum += scale * dot(layout, row, group, std::span(weights).first(count));
        row += layout.row_bytes();
      }
    }
    for (std::int64_t row = 0; row < std::ssize(sums); ++row) {
      static_cast<float*>(result.data())[row * layout.n + column] = static_cast<float>(sums[row]);
    }
  }
  return result;
}

Tensor convolution(const Step& step, const Quantized& layout) {
  const Quantized pixels = ir::pixel_layout_of(step.operation);
  const Tensor image = row_major(step.tensor(0));
  const Tensor matrix = row_major(step.tensor(1));
  Tensor result = step.new_result(step.declared_shape());
  std::vector<float> weights(layout.n * layout.k);
  std::vector<float> scales(layout.n * layout.groups());
  for (std::int64_t at = 0; at < std::ssize(scales); ++at) {
    scales[at] = decode(layout, static_cast<std::byte*>(matrix.data()), at / layout.groups(),
                        at % layout.groups(), &weights[at * layout.group]);
  }
  std::vector<double> sums(result.element_count());
  for_each_tap(
      step, result.shape(), [&](std::int64_t pixel, std::int64_t tap, std::int64_t source) {
        const auto* row =
            static_cast<const std::int8_t*>(image.data()) + source * pixels.row_bytes();
        for (std::int64_t column = 0; column < layout.n; ++column) {
          for (std::int64_t group = 0; group < pixels.groups(); ++group) {
            const std::int64_t at = column * layout.groups() + tap * pixels.groups() + group;
            sums[pixel * layout.n + column] +=
                scales[at] * dot(pixels, row, group,
                                 std::span(weights).subspan(at * layout.group, layout.group));
          }
        }
      });
  std::ranges::transform(sums, static_cast<float*>(result.data()),
                         [](double sum) { return static_cast<float>(sum); });
  return result;
}

Tensor lookup(const Step& step, const Quantized& layout) {
  const Tensor table = row_major(step.tensor(0));
  Tensor result = new_rows(step, step.tensor(1).shape(), layout.k);
  Cursor indices(step.tensor(1));
  Cursor output(result);
  std::array<float, Quantized::max_group> elements{};
  for (std::int64_t left = step.tensor(1).element_count(); left > 0; --left) {
    const auto index = std::get<std::int64_t>(indices.read());
    if (index >= layout.n || index < (step.operation.get<bool>("wraps") ? -layout.n : 0)) {
      throw Failure(
          fmt::format("index {} is out of range for a dimension of size {}", index, layout.n));
    }
    float scale = 0;
    for (std::int64_t at = 0; at < layout.k; ++at) {
      if (at % layout.group == 0) {
        scale = decode(layout, static_cast<std::byte*>(table.data()), (index + layout.n) % layout.n,
                       at / layout.group, elements.data());
      }
      output.write(double{elements[at % layout.group] * scale});
    }
  }
  return result;
}

}  // namespace

Tensor perform_quantized(const Step& step) {
  const auto perform = step.operation.opcode == ir::Opcode::quantize                ? quantize
                       : step.operation.opcode == ir::Opcode::quantized_linear      ? linear
                       : step.operation.opcode == ir::Opcode::quantized_convolution ? convolution
                                                                                    : lookup;
  return perform(step, ir::layout_of(step.operation));
}

}  // namespace hostjit::interp
