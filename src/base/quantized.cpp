#include "base/quantized.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "base/element.hpp"
#include "base/panels.hpp"

namespace hostjit {
namespace {

// Four rows of a panel are encoded side by side.
constexpr std::int64_t lanes = 4;
using Floats = float __attribute__((vector_size(lanes * sizeof(float))));
using Words = std::int32_t __attribute__((vector_size(lanes * sizeof(float))));

constexpr std::int64_t line = Quantized::line;
constexpr std::int64_t subgroup = Quantized::subgroup;
constexpr float max_code = 127;
constexpr float max_nibble = 15;

Floats least(Floats left, Floats right) { return left < right ? left : right; }
Floats greatest(Floats left, Floats right) { return left > right ? left : right; }
Floats splat(float value) { return value - Floats{}; }

Floats rounded(Floats value, Floats low, Floats high) {
  constexpr float rounder = 0x1.8p23F;
  return least(greatest(value, low), high) + rounder - rounder;
}

Words whole(Floats value) { return __builtin_convertvector(value, Words); }

template <typename T>
T read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Puts elements of one row, `stride` apart, into one lane.
void read_row(DType dtype, const std::byte* data, std::int64_t stride, std::span<Floats> values,
              std::int64_t lane) {
  const auto fill = [&](const auto& element_at) {
    const std::int64_t step = stride * size_of(dtype);
    for (Floats& value : values) {
      reinterpret_cast<float*>(&value)[lane] = element_at(std::exchange(data, data + step));
    }
  };
  if (dtype == DType::f32) {
    fill([](const std::byte* at) { return read<float>(at); });
  } else if (dtype == DType::bf16) {
    fill([](const std::byte* at) {
      return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(at)} << 16U);
    });
  } else if (dtype == DType::f16) {
    // With its exponent in the low bits of an `f32`'s, it is 2^112 too small.
    fill([](const std::byte* at) {
      const std::uint32_t bits = read<std::uint16_t>(at);
      const std::uint32_t size = (bits & 0x7FFFU) << 13U;
      const float sign = (bits & 0x8000U) != 0 ? -0x1p112F : 0x1p112F;
      return size >= 0x0F800000U ? INFINITY : std::bit_cast<float>(size) * sign;
    });
  } else {
    fill([](const std::byte* at) { return static_cast<float>(read<double>(at)); });
  }
}

// The sixteen values of a subgroup are `first + step * nibble`, in units of the group's scale.
struct Levels {
  Floats first;
  Floats step;

  Floats nibble(Floats value, Floats inverse) const {
    return rounded((value - first) * inverse, Floats{}, splat(max_nibble));
  }
};

// Tries the steps about the one that spans the values, each from their bottom and their top, and
// moves the levels by the mean error.
Levels best_levels(std::span<const Floats> values) {
  Floats low = values[0];
  Floats high = values[0];
  for (const Floats value : values) {
    low = least(low, value);
    high = greatest(high, value);
  }
  Levels best{};
  Floats least_error = splat(INFINITY);
  for (const float change : {0.5F, -0.5F, -1.5F}) {
    const Floats step = rounded((high - low) / max_nibble + change, splat(1), splat(17));
    const Floats inverse = 1 / step;
    const Floats top = max_code - max_nibble * step;
    for (const float share : {0.0F, 0.5F, 1.0F}) {
      const Floats slack = high - low - max_nibble * step;
      const Levels tried{rounded(low + share * slack, splat(-Quantized::zero), top), step};
      Floats sum{};
      Floats squares{};
      for (const Floats value : values) {
        const Floats error = value - tried.first - step * tried.nibble(value, inverse);
        sum += error;
        squares += error * error;
      }
      const Floats first = rounded(tried.first + sum / subgroup, splat(-Quantized::zero), top);
      const Floats moved = first - tried.first;
      squares += moved * (moved * subgroup - 2 * sum);
      const Words is_better = squares < least_error;
      best = {is_better ? first : best.first, is_better ? step : best.step};
      least_error = least(least_error, squares);
    }
  }
  return best;
}

// These write one group of four rows, whose place in each line is `lane`.
void encode_bf16(std::span<const Floats> values, std::byte* lines, std::int64_t lane) {
  for (std::size_t at = 0; at < values.size(); at += 2, lines += line) {
    for (std::int64_t row = 0; row < lanes; ++row) {
      const std::array pair{rounded_to_bf16(values[at][row]), rounded_to_bf16(values[at + 1][row])};
      std::memcpy(lines + 4 * (lane + row), &pair, sizeof pair);
    }
  }
}

void encode_int8(std::span<const Floats> values, std::byte* lines, std::int64_t lane) {
  for (std::size_t at = 0; at < values.size(); at += 4, lines += line) {
    Words codes{};
    for (int byte = 0; byte < 4; ++byte) {
      const Floats code = rounded(values[at + byte], splat(-max_code), splat(max_code));
      codes |= (whole(code) + Quantized::zero) << 8 * byte;
    }
    std::memcpy(lines + 4 * lane, &codes, sizeof codes);
  }
}

// Gives the factor by which the scale then fits best.
Floats encode_int4(std::span<const Floats> values, std::byte* lines, std::int64_t lane) {
  Floats overlap{};
  Floats norm{};
  for (; !values.empty(); values = values.subspan(subgroup)) {
    const Levels levels = best_levels(values.first(subgroup));
    for (std::int64_t row = 0; row < lanes; ++row) {
      lines[2 * (lane + row)] = static_cast<std::byte>(levels.step[row]);
      lines[2 * (lane + row) + 1] = static_cast<std::byte>(levels.first[row] + Quantized::zero);
    }
    lines += line / 2;
    const Floats inverse = 1 / levels.step;
    for (std::size_t at = 0; at < subgroup; at += 8, lines += line) {
      Words codes{};
      for (int each = 0; each < 8; ++each) {
        const Floats nibble = levels.nibble(values[at + each], inverse);
        const Floats level = levels.first + levels.step * nibble;
        overlap += level * values[at + each];
        norm += level * level;
        codes |= whole(nibble) << (each % 4 * 8 + each / 4 * 4);
      }
      std::memcpy(lines + 4 * lane, &codes, sizeof codes);
    }
  }
  return norm > 0 ? overlap / norm : Floats{};
}

bool encode_group(Format format, std::span<Floats> values, std::byte* lines, std::int64_t lane) {
  Floats size{};
  Floats poison{};
  for (const Floats value : values) {
    size = greatest(size, greatest(value, -value));
    poison += value * 0;
  }
  if (std::isnan(poison[0] + poison[1] + poison[2] + poison[3])) {
    return false;
  }
  if (format == Format::bf16) {
    encode_bf16(values, lines, lane);
    return true;
  }
  // The scale may be subnormal, and have no inverse.
  Floats scale = size / max_code;
  for (Floats& value : values) {
    value = scale > 0 ? value / scale : Floats{};
  }
  if (format != Format::int4) {
    encode_int8(values, lines + line, lane);
  } else {
    scale *= encode_int4(values, lines + line, lane);
  }
  std::memcpy(lines + 4 * lane, &scale, sizeof scale);
  return true;
}

}  // namespace

std::optional<Format> format_named(std::string_view name) {
  const auto* found = std::ranges::find(format_names, name);
  return found != format_names.end()
             ? std::optional(static_cast<Format>(found - format_names.begin()))
             : std::nullopt;
}

std::uint16_t rounded_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t size = bits & 0x7FFFFFFFU;
  return size > 0x7F800000U   ? 0x7FC0U
         : size < 0x00800000U ? 0
                              : (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
}

std::optional<Tensor> encode(const Quantized& layout, const Tensor& matrix, PanelMemory& memory) {
  Tensor bytes = memory.allocate(DType::u8, std::array{layout.panels(), layout.panel_bytes()});
  std::array<Floats, Quantized::max_group> values;
  for (std::int64_t top = 0; top < layout.panels() * Quantized::panel; top += lanes) {
    std::byte* panel =
        static_cast<std::byte*>(bytes.data()) + top / Quantized::panel * layout.panel_bytes();
    for (std::int64_t first = 0; first < layout.k; first += layout.group) {
      const auto group = std::span(values).first(std::min(layout.group, layout.padded_k() - first));
      std::ranges::fill(group, Floats{});
      for (std::int64_t row = top; row < std::min(top + lanes, layout.n); ++row) {
        const std::int64_t offset = row * matrix.strides()[0] + first * matrix.strides()[1];
        read_row(matrix.dtype(),
                 static_cast<const std::byte*>(matrix.data()) + offset * size_of(matrix.dtype()),
                 matrix.strides()[1], group.first(std::min(layout.group, layout.k - first)),
                 row - top);
      }
      if (!encode_group(layout.format, group, panel + layout.bytes_before(first),
                        top % Quantized::panel)) {
        return std::nullopt;
      }
    }
  }
  return bytes;
}

float decode(const Quantized& layout, const std::byte* bytes, std::int64_t row, std::int64_t group,
             float* elements) {
  const std::int64_t lane = row % Quantized::panel;
  const std::int64_t count = std::min(layout.group, layout.padded_k() - group * layout.group);
  const std::byte* lines = bytes + row / Quantized::panel * layout.panel_bytes() +
                           layout.bytes_before(group * layout.group);
  const auto next_word = [&] { return read<std::uint32_t>((lines += line) - line + 4 * lane); };
  const auto put = [&](std::int64_t at, std::uint32_t codes) {
    const Words each{static_cast<int>(codes & 255U), static_cast<int>(codes >> 8U & 255U),
                     static_cast<int>(codes >> 16U & 255U), static_cast<int>(codes >> 24U)};
    const Floats four = __builtin_convertvector(each - Quantized::zero, Floats);
    std::memcpy(elements + at, &four, sizeof four);
  };
  if (layout.format == Format::bf16) {
    for (std::int64_t at = 0; at < count; at += 2) {
      const std::uint32_t pair = next_word();
      elements[at] = std::bit_cast<float>(pair << 16U);
      elements[at + 1] = std::bit_cast<float>(pair & 0xFFFF0000U);
    }
    return 1;
  }
  const auto scale = std::bit_cast<float>(next_word());
  for (std::int64_t at = 0; layout.format != Format::int4 && at < count; at += 4) {
    put(at, next_word());
  }
  for (std::int64_t at = 0; layout.format == Format::int4 && at < count;) {
    const auto step = static_cast<std::uint32_t>(lines[2 * lane]);
    const std::uint32_t first = static_cast<std::uint32_t>(lines[2 * lane + 1]) * 0x01010101U;
    lines += line / 2;
    for (const std::int64_t end = at + subgroup; at < end; at += 8) {
      const std::uint32_t nibbles = next_word();
      put(at, (nibbles & 0x0F0F0F0FU) * step + first);
      put(at + 4, (nibbles >> 4U & 0x0F0F0F0FU) * step + first);
    }
  }
  return scale;
}

}  // namespace hostjit
