// Lets convolutions take fewer products. An image has a kernel for that. A signal's convolution
// becomes a shorter one in groups, between two element-wise transforms.
#include <cmath>

#include "interp/interpreter.hpp"
#include "passes/passes.hpp"
#include "passes/spelt_windows.hpp"

namespace hostjit::passes {
namespace {

using namespace ir;

constexpr std::int64_t large_filters = std::int64_t{384} * 384;

const Weight* weight_of(const Value& filters) {
  const Value& base = filters.is(Opcode::permute) ? *filters.producer->operands[0] : filters;
  return base.is(Opcode::constant) ? base.producer->weight.get() : nullptr;
}

// Its transforms cost as much as the products of some channels, and its filters are larger. With
// few tiles, the time goes on fetching those, or on making them if they are no constants.
std::optional<WindowMethod> winograd_for(const Operation& convolution) {
  constexpr std::int64_t least_channels = 24;
  if (!can_use(WindowMethod::winograd4, convolution)) {
    return std::nullopt;
  }
  const Value& filters = *convolution.operands[1];
  const std::int64_t first = filters.type.shape.front().constant().value_or(0);
  const std::int64_t last = filters.type.shape.back().constant().value_or(0);
  const bool is_constant = weight_of(filters) != nullptr;
  const std::vector<Size>& shape = convolution.made_type().shape;
  const auto has_enough_tiles = [&](std::int64_t side) {
    const std::optional<std::int64_t> tiles =
        (floor_div(shape[1] + (side - 1), side) * floor_div(shape[2] + (side - 1), side))
            .constant();
    // Images shrink as their channels grow.
    return tiles ? provably_at_most(is_constant ? 8 : 32,
                                    Size(*tiles) * shape[0].constant().value_or(1))
                 : first * last < large_filters || (side == 2 && is_constant);
  };
  if (2 * first * last < least_channels * (first + last)) {
    return std::nullopt;
  }
  return has_enough_tiles(4)   ? std::optional(WindowMethod::winograd4)
         : has_enough_tiles(2) ? std::optional(WindowMethod::winograd2)
                               : std::nullopt;
}

// Toom-Cook's F(4, taps): four outputs from the products at some points and at infinity. A longer
// filter is cut into pieces of four taps, which share the transformed signal.
struct Tiling {
  static constexpr int outputs = 4;
  static constexpr std::array finite{0.0, 1.0, -1.0, 2.0, -0.5, 0.5, -2.0};

  std::int64_t taps;
  std::int64_t pieces;
  std::int64_t points;

  explicit Tiling(std::int64_t window)
      : taps(window <= 5 ? window : outputs),
        pieces((window + taps - 1) / taps),
        points(outputs + taps - 1) {}

  // What the term of this degree adds at a point, in a polynomial of so many terms.
  double power(std::int64_t point, std::int64_t degree, std::int64_t terms) const {
    return point + 1 < points ? std::pow(finite.at(point), degree) : degree + 1 == terms ? 1 : 0;
  }

  // The coefficients of Lagrange's polynomial for a point.
  std::vector<double> basis(std::int64_t point) const {
    std::vector<double> terms(points);
    terms[0] = 1;
    for (std::int64_t other = 0; other + 1 < points; ++other) {
      const double root = finite.at(other);
      for (std::int64_t degree = points - 1; degree >= 0 && other != point; --degree) {
        terms[degree] = ((degree > 0 ? terms[degree - 1] : 0) - root * terms[degree]) /
                        (point + 1 < points ? finite.at(point) - root : 1);
      }
    }
    return terms;
  }
};

// The transforms of one channel of a sample take as long as this many products.
constexpr std::int64_t transform_cost = 64;

bool gains_as_signal(const Operation& convolution) {
  const Windows windows = windows_of(convolution);
  const Value& filters = *convolution.operands[1];
  if (windows.dims.size() != 1 || windows.is_transposed || windows.groups != 1 ||
      !windows.is_static() || !windows.has_unit_strides() || filters.type.dtype != DType::f32 ||
      weight_of(filters) == nullptr || !provably_at_most(0, windows.dims[0].before) ||
      !provably_at_most(0, windows.dims[0].after) || !provably_at_most(3, windows.dims[0].size)) {
    return false;
  }
  const auto size = [&](int dim) { return filters.type.shape[dim].constant().value_or(0); };
  const Tiling tiling(size(1));
  const std::int64_t saved = Tiling::outputs * size(1) - tiling.points * tiling.pieces;
  return size(0) * size(2) < large_filters &&
         size(0) * size(2) * saved > Tiling::outputs * transform_cost * (size(0) + size(2));
}

class WinogradUser : public WindowSpeller {
 public:
  using WindowSpeller::WindowSpeller;

 private:
  void rewrite(const Operation& operation) override {
    OperationSpec spec = spec_of(operation);
    if (operation.opcode == Opcode::convolution && !operation.is_grouped() &&
        window_method_of(operation) == WindowMethod::direct) {
      if (const std::optional<WindowMethod> method = winograd_for(operation)) {
        give_method(spec, *method);
      } else if (operation.outs.empty() && operation.parent->depth + 1 < max_nesting &&
                 gains_as_signal(operation) && choose_by_signal(operation, spec)) {
        return;
      }
    }
    copy(operation, std::move(spec));
  }

  // A short signal would be mostly padding, and NaN or infinity would spread over a tile.
  bool choose_by_signal(const Operation& operation, const OperationSpec& direct) {
    const Window window = windows_of(direct).dims.front();
    const Size least =
        max(16 * window.dilation * Tiling(window.size.constant().value_or(1)).pieces, 96);
    Shape shape = operation.result()->type.shape;
    std::ranges::transform(shape, shape.begin(), [&](Size size) { return mapped(size); });
    if (provably_at_most(shape[1] + 1, least)) {
      return false;
    }
    const Value* is_long =
        value({Opcode::ge, {builder().immediate(shape[1]), builder().immediate(least)}});
    const Value* total = value({Opcode::sum, {value({Opcode::abs, {direct.operands[0]}})}});
    const Value* is_finite =
        value({Opcode::lt, {value({Opcode::item, {total}}), builder().immediate(0x1p64)}});
    builder().begin({.opcode = Opcode::if_,
                     .operands = {value({Opcode::and_, {is_long, is_finite}})},
                     .location = operation.location});
    builder().begin_block();
    builder().end_block(
        {tiled(direct.operands[0], filters_of(*operation.operands[1]), window, shape)},
        operation.location);
    builder().begin_block();
    builder().end_block({shaped(direct, shape)}, operation.location);
    map(operation.result(), builder().end({operation.result()->name}).result());
    return true;
  }

  const Value* constant(const Tensor& tensor) {
    return value({.opcode = Opcode::constant, .weight = std::make_shared<Weight>(tensor)});
  }

  // [points * outputs, pieces, 1, inputs]
  const Value* filters_of(const Value& given) {
    Datum datum = weight_of(given)->peek();
    if (given.is(Opcode::permute)) {
      datum = interp::evaluate(source(), *given.producer, std::span(&datum, 1));
    }
    const Tensor filters = std::get<Tensor>(datum).clone();
    const auto [outputs, window, inputs] =
        std::array{filters.shape()[0], filters.shape()[1], filters.shape()[2]};
    const Tiling tiling(window);
    Tensor result = Tensor::empty(
        DType::f32, std::array<std::int64_t, 4>{tiling.points * outputs, tiling.pieces, 1, inputs});
    auto* row = static_cast<float*>(result.data());
    std::vector<double> sums(inputs);
    for (std::int64_t at = 0; at < tiling.points * outputs * tiling.pieces; ++at) {
      const std::int64_t filter = at / tiling.pieces;
      const std::int64_t first = at % tiling.pieces * tiling.taps;
      std::ranges::fill(sums, 0);
      for (std::int64_t tap = first; tap < std::min(first + tiling.taps, window); ++tap) {
        const double factor = tiling.power(filter / outputs, tap - first, tiling.taps);
        const float* weights =
            static_cast<const float*>(filters.data()) + (filter % outputs * window + tap) * inputs;
        std::ranges::transform(sums, std::span(weights, inputs), sums.begin(),
                               [&](double sum, float weight) { return sum + factor * weight; });
      }
      row =
          std::ranges::transform(sums, row, [](double sum) { return static_cast<float>(sum); }).out;
    }
    return constant(result);
  }

  // The sum of `term(at)` times `factor(at, row)`, where `row` runs along dimension `dim` of five.
  template <typename Term, typename Factor>
  const Value* transformed(std::int64_t terms, const Term& term, int dim, std::int64_t rows,
                           const Factor& factor) {
    const Value* sum = nullptr;
    std::vector<std::int64_t> shape(5, 1);
    shape[dim] = rows;
    for (std::int64_t at = 0; at < terms; ++at) {
      Tensor factors = Tensor::empty(DType::f32, shape);
      for (std::int64_t row = 0; row < rows; ++row) {
        static_cast<float*>(factors.data())[row] = static_cast<float>(factor(at, row));
      }
      const Value* product = value({Opcode::mul, {term(at), constant(factors)}});
      sum = sum != nullptr ? value({Opcode::add, {sum, product}}) : product;
    }
    return sum;
  }

  // Each remainder of the dilation is a signal of its own.
  const Value* tiled(const Value* signal, const Value* filters, const Window& window,
                     const Shape& shape) {
    const Tiling tiling(window.size.constant().value_or(1));
    const auto [batch, length, inputs] =
        std::array{shape[0], signal->type.shape[1], filters->type.shape.back()};
    const Size stride = Tiling::outputs * window.dilation;
    const Size tiles = floor_div(shape[1] + stride - 1, stride);
    const Size read = tiles + (tiling.pieces - 1);
    const Size padded = (read + 1) * stride;
    const Value* before = filled(0.0, DType::f32, {batch, window.before, inputs});
    const Value* after = filled(0.0, DType::f32, {batch, padded - window.before - length, inputs});
    signal = viewed(shaped({Opcode::concat, {before, signal, after}, {{"dim", Size(1)}}},
                           {batch, padded, inputs}),
                    {batch, read + 1, Tiling::outputs, window.dilation, inputs});
    const auto sample = [&](std::int64_t at) {
      return moved(
          narrowed(narrowed(signal, 1, at / Tiling::outputs, read), 2, at % Tiling::outputs, 1), 2,
          3);
    };
    const Value* values =
        transformed(tiling.points, sample, 3, tiling.points,
                    [&](std::int64_t at, std::int64_t point) { return tiling.basis(point)[at]; });
    OperationSpec spec{
        Opcode::convolution,
        {viewed(values, {batch, read, window.dilation, tiling.points * inputs}), filters},
        {{"groups", Size(tiling.points)}}};
    give_method(spec, WindowMethod::direct);
    const Value* products =
        viewed(shaped(spec, {batch, tiles, window.dilation, tiling.points * shape[2]}),
               {batch, tiles, window.dilation, tiling.points, shape[2]});
    const Value* samples = transformed(
        tiling.points, [&](std::int64_t at) { return moved(narrowed(products, 3, at, 1), 3, 2); },
        2, Tiling::outputs,
        [&](std::int64_t point, std::int64_t at) {
          return tiling.power(point, at, Tiling::outputs);
        });
    return narrowed(viewed(samples, {batch, tiles * stride, shape[2]}), 1, 0, shape[1]);
  }
};

}  // namespace

FunctionPtr use_winograd(const Function& function) {
  return drop_unused(*WinogradUser(function).run());
}

}  // namespace hostjit::passes
