#include "runtime/cpu/convolution/phase.hpp"

#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime {
namespace convolution {
namespace {

std::int64_t remainder_of(const Filters& filters, std::int64_t phase, int dim) {
  for (int inner = 2; inner > dim; --inner) {
    phase /= filters.dims[inner].step;
  }
  return phase % filters.dims[dim].step;
}

Axis axis_of(const Convolution& given, std::int64_t phase, int dim) {
  const Filters::Dim& window = given.filters.dims[dim];
  const Convolution::Dim& image = given.dims[dim];
  const std::int64_t stride = image.stride * bytes_of(static_cast<DType>(given.filters.dtype));
  if (given.filters.is_transposed == 0) {
    return {image.count, window.size, -image.before, window.step, window.dilation,
            0,           1,           image.size,    stride};
  }
  // Tap t takes the image's pixel i to the result's i * step + t * dilation - before.
  const Taps taps = taps_of(given.filters, phase)[dim];
  const std::int64_t step = window.step;
  const std::int64_t first =
      (remainder_of(given.filters, phase, dim) - image.before % step + step) % step;
  return {.count = first < image.count ? divide_up(image.count - first, step) : 0,
          .taps = taps.count,
          .origin = (first + image.before - taps.first * window.dilation) / step,
          .step = 1,
          .tap_step = -taps.step * window.dilation / step,
          .first = first,
          .spacing = step,
          .size = image.size,
          .stride = stride};
}

// Where Winograd's method would spoil pixels that do not read a NaN.
std::int32_t convolve_directly(Context& context, const Convolution& given, Epilogue epilogue) {
  Filters filters = given.filters;
  filters.method = static_cast<std::int64_t>(WindowMethod::direct);
  const Scratch scratch{packed_bytes(filters, 9)};
  if (!scratch) {
    return out_of_memory;
  }
  filters.packed = scratch.part(0);
  hostjit_pack_filters(&context, &filters);
  return direct(context, Phase(given, epilogue, 0, filters.packed));
}

}  // namespace

std::int64_t phase_count(const Filters& filters) {
  return filters.is_transposed != 0
             ? filters.dims[0].step * filters.dims[1].step * filters.dims[2].step
             : 1;
}

std::array<Taps, 3> taps_of(const Filters& filters, std::int64_t phase) {
  std::array<Taps, 3> all;
  for (int dim = 0; dim < 3; ++dim) {
    const Filters::Dim& window = filters.dims[dim];
    if (filters.is_transposed == 0) {
      all[dim].count = window.size;
      continue;
    }
    const std::int64_t apart = window.step / std::gcd(window.step, window.dilation);
    const std::int64_t remainder = remainder_of(filters, phase, dim);
    for (std::int64_t tap = window.size - 1; tap >= std::max<std::int64_t>(window.size - apart, 0);
         --tap) {
      if (tap * window.dilation % window.step == remainder) {
        all[dim] = {tap / apart + 1, tap, -apart};
      }
    }
  }
  return all;
}

Phase::Phase(const Convolution& given, Epilogue epilogue, std::int64_t number, std::byte* packed)
    : given(given),
      packed(packed),
      dtype(static_cast<DType>(given.filters.dtype)),
      groups(given.filters.groups),
      inputs(inputs_of(given.filters)),
      outputs(outputs_of(given.filters)),
      z(axis_of(given, number, 0)),
      y(axis_of(given, number, 1)),
      x(axis_of(given, number, 2)),
      epilogue_(epilogue) {}

std::int32_t Phase::finish(std::int64_t first, std::int64_t count, std::int64_t left,
                           std::int64_t width, const void* sums, std::int64_t pitch) const {
  const auto* arguments = reinterpret_cast<const std::int64_t*>(&given + 1);
  if (z.spacing == 1 && y.spacing == 1 && x.spacing == 1) {
    return epilogue_(arguments, first, first + count, left, width, sums, pitch);
  }
  const auto* row = static_cast<const std::byte*>(sums);
  for (std::int64_t number = first / x.count, at = first % x.count; count > 0; ++number, at = 0) {
    const Line own = line(number);
    const std::int64_t plane =
        number / (z.count * y.count) * given.dims[0].count + z.first + own.z * z.spacing;
    const std::int64_t start =
        (plane * given.dims[1].count + y.first + own.y * y.spacing) * given.dims[2].count + x.first;
    for (; at < x.count && count > 0; ++at, --count, row += pitch * bytes_of(dtype)) {
      const std::int64_t pixel = start + at * x.spacing;
      if (const std::int32_t status =
              epilogue_(arguments, pixel, pixel + 1, left, width, row, pitch)) {
        return status;
      }
    }
  }
  return 0;
}

Scratch::Scratch(std::initializer_list<std::int64_t> bytes) {
  constexpr std::int64_t too_many = std::int64_t{1} << 56;
  std::int64_t total = 0;
  for (std::size_t index = 0; const std::int64_t each : bytes) {
    offsets_[index++] = total;
    total += divide_up(std::min(each, too_many) + matmul::slack_bytes, buffer_alignment) *
             buffer_alignment;
  }
  memory_.reset(total < too_many
                    ? static_cast<std::byte*>(std::aligned_alloc(buffer_alignment, total))
                    : nullptr);
}

}  // namespace convolution

std::int32_t hostjit_convolution(Context* context, const Convolution* convolution,
                                 Epilogue epilogue) {
  using namespace convolution;
  const Filters& filters = convolution->filters;
  const auto method = static_cast<WindowMethod>(filters.method);
  std::byte* packed = filters.packed;
  for (std::int64_t number = 0; number < phase_count(filters); ++number) {
    const Phase phase(*convolution, epilogue, number, packed);
    packed += filters.is_transposed != 0 && convolution->pooling == Convolution::none
                  ? packed_bytes(filters, phase.taps())
                  : 0;
    if (phase.lines() == 0 || phase.x.count == 0) {
      continue;
    }
    if (const std::int32_t status =
            method == WindowMethod::direct     ? direct(*context, phase)
            : method == WindowMethod::channels ? by_channels(*context, phase)
            : suits_winograd(phase) ? winograd(*context, phase)
                                    : convolve_directly(*context, *convolution, epilogue)) {
      return status;
    }
  }
  return 0;
}

}  // namespace hostjit::runtime
