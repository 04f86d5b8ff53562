// Lays filters out as a method reads them, alike on every processor. For each phase in turn:
//
//   direct     [groups, panels, taps, inputs, outputs of a panel]
//   channels   [taps, inputs of a group, channels]
//   winograd   [64 outputs at a time, points, their panels, inputs, outputs of a panel]
#include <numbers>
#include <span>

#include "runtime/cpu/convolution/phase.hpp"
#include "runtime/cpu/parallel.hpp"

namespace hostjit::runtime {
namespace convolution {
namespace {

constexpr std::int64_t work_per_element = 8;

template <typename T>
class Packer {
  static constexpr std::int64_t panel = 64 / sizeof(T);
  using Panel = std::array<T, panel>;

 public:
  Packer(const Filters& filters, std::int64_t phase, std::byte* packed)
      : filters_(filters),
        taps_(taps_of(filters, phase)),
        packed_(reinterpret_cast<T*>(packed)),
        inputs_(inputs_of(filters)),
        outputs_(outputs_of(filters)),
        panels_(divide_up(outputs_, panel)),
        input_stride_(filters.is_transposed != 0 ? filters.first_stride : filters.last_stride),
        output_stride_(filters.is_transposed != 0 ? filters.last_stride : filters.first_stride) {}

  std::int64_t taps() const { return taps_[0].count * taps_[1].count * taps_[2].count; }

  void run(Context* context) const {
    const auto method = static_cast<WindowMethod>(filters_.method);
    if (method == WindowMethod::channels) {
      return for_channels();
    }
    const auto pack = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t item = begin; item < end; ++item) {
        method == WindowMethod::direct      ? for_direct(item)
        : method == WindowMethod::winograd2 ? for_winograd<4>(item)
                                            : for_winograd<6>(item);
      }
      return 0;
    };
    const std::int64_t items = filters_.groups * panels_;
    context != nullptr
        ? parallel_for(*context, items, taps() * inputs_ * panel * work_per_element, pack)
        : pack(0, items);
  }

 private:
  // Gives `visit` each tap's number, and its element for the first input and output of a group.
  template <typename Visit>
  void for_each_tap(std::int64_t group, const Visit& visit) const {
    const auto offset = [&](int dim, std::int64_t tap) {
      return (taps_[dim].first + tap * taps_[dim].step) * filters_.dims[dim].stride;
    };
    const T* first = reinterpret_cast<const T*>(filters_.elements) +
                     group * (filters_.first / filters_.groups) * filters_.first_stride;
    for (std::int64_t z = 0, number = 0; z < taps_[0].count; ++z) {
      for (std::int64_t y = 0; y < taps_[1].count; ++y) {
        for (std::int64_t x = 0; x < taps_[2].count; ++x) {
          visit(number++, first + offset(0, z) + offset(1, y) + offset(2, x));
        }
      }
    }
  }

  void gather(const T* tap, std::int64_t input, std::int64_t first_output, T* line) const {
    const T* source = tap + input * input_stride_ + first_output * output_stride_;
    const std::int64_t stride = output_stride_;
    const std::int64_t count = outputs_ - first_output;
    if (count >= panel) {
#pragma GCC unroll 16
      for (std::int64_t output = 0; output < panel; ++output) {
        line[output] = source[output * stride];
      }
      return;
    }
    for (std::int64_t output = 0; output < panel; ++output) {
      line[output] = output < count ? source[output * stride] : 0;
    }
  }

  void for_direct(std::int64_t item) const {
    T* const lines = packed_ + item * taps() * inputs_ * panel;
    for (std::int64_t first = 0; first < inputs_; first += panel) {
      for_each_tap(item / panels_, [&](std::int64_t number, const T* tap) {
        for (std::int64_t input = first; input < std::min(first + panel, inputs_); ++input) {
          gather(tap, input, item % panels_ * panel, lines + (number * inputs_ + input) * panel);
        }
      });
    }
  }

  // Row r has, for each input, its weight for the output whose number differs in the bits of r.
  void for_channels() const {
    const std::int64_t channels = filters_.groups * inputs_;
    for (std::int64_t group = 0; group < filters_.groups; ++group) {
      for_each_tap(group, [&](std::int64_t number, const T* tap) {
        for (std::int64_t row = 0; row < inputs_; ++row) {
          for (std::int64_t input = 0; input < inputs_; ++input) {
            packed_[(number * inputs_ + row) * channels + group * inputs_ + input] =
                tap[input * input_stride_ + (input ^ row) * output_stride_];
          }
        }
      });
    }
  }

  // The polynomial of three taps at each point, over the product of its distances to the others.
  template <int Size>
  static std::array<Panel, Size> at_points(const Panel& low, const Panel& middle,
                                           const Panel& high) {
    constexpr T b = std::numbers::sqrt2_v<T>;
    std::array<Panel, Size> values;
    const auto pair = [&](int at, T point, T square, T scale) {
      for (int lane = 0; lane < panel; ++lane) {
        const T even = (low[lane] + square * high[lane]) * scale;
        const T odd = middle[lane] * (point * scale);
        values[at][lane] = even + odd;
        values[at + 1][lane] = even - odd;
      }
    };
    values.front() = low;
    values.back() = high;
    if constexpr (Size == 4) {
      pair(1, 1, 1, 0.5);
    } else {
      pair(1, b / 2, 0.5, T{-2} / 3);
      pair(3, b, 2, T{1} / 6);
    }
    return values;
  }

  template <int Size>
  void for_winograd(std::int64_t item) const {
    constexpr std::int64_t together = matmul::group_bytes / 64;
    const std::int64_t first = item / together * together;
    const std::int64_t stride = std::min(together, panels_ - first) * inputs_;
    auto* const lines =
        reinterpret_cast<Panel*>(packed_) + (first * Size * Size + item - first) * inputs_;
    for (std::int64_t input = 0; input < inputs_; ++input) {
      Panel taps[9];
      for_each_tap(0, [&](std::int64_t number, const T* tap) {
        gather(tap, input, item * panel, taps[number].data());
      });
      const std::array rows{at_points<Size>(taps[0], taps[1], taps[2]),
                            at_points<Size>(taps[3], taps[4], taps[5]),
                            at_points<Size>(taps[6], taps[7], taps[8])};
      for (int column = 0; column < Size; ++column) {
        const std::array values =
            at_points<Size>(rows[0][column], rows[1][column], rows[2][column]);
        for (int row = 0; row < Size; ++row) {
          lines[(row * Size + column) * stride + input] = values[row];
        }
      }
    }
  }

  const Filters& filters_;
  std::array<Taps, 3> taps_;
  T* packed_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t panels_;
  std::int64_t input_stride_;
  std::int64_t output_stride_;
};

template <typename T>
void pack(Context* context, const Filters& filters) {
  std::byte* packed = filters.packed;
  for (std::int64_t phase = 0; phase < phase_count(filters); ++phase) {
    const Packer<T> packer(filters, phase, packed);
    packer.run(context);
    packed += packed_bytes(filters, packer.taps());
  }
}

}  // namespace

std::int64_t packed_bytes(const Filters& filters, std::int64_t taps) {
  const auto dtype = static_cast<DType>(filters.dtype);
  const std::int64_t unit = filters.method == static_cast<std::int64_t>(WindowMethod::channels)
                                ? 1
                                : panel_columns(dtype);
  return filters.groups * divide_up(outputs_of(filters), unit) * unit * inputs_of(filters) * taps *
         bytes_of(dtype);
}

}  // namespace convolution

void hostjit_pack_filters(Context* context, const Filters* filters) {
  (filters->dtype == static_cast<std::int64_t>(DType::f64)
       ? convolution::pack<double>
       : convolution::pack<float>)(context, *filters);
}

}  // namespace hostjit::runtime
