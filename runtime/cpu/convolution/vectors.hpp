// The vector code of convolutions. Channels lie in the lanes, and the last vector of a pixel may
// overlap the one before.
#pragma once

#include "runtime/cpu/convolution/pieces.hpp"
#include "runtime/cpu/vector/lanes.hpp"

namespace hostjit::runtime::convolution {

template <typename Isa>
class Vectors {
  using L = Lanes<Isa, float>;
  using Vector = typename L::Vector;
  static constexpr std::int64_t lanes = L::count;

 public:
  static constexpr Routines routines() noexcept {
    return {sum_strip, to_points, from_points, are_moderate};
  }

 private:
  static void sum_strip(const Strip& strip) {
    if (strip.pooling != Convolution::none) {
      return strip.pooling == Convolution::max ? pool<true>(strip) : pool<false>(strip);
    }
    static constexpr std::array sliding{std::array{slide<3, 1>, slide<3, 2>},
                                        std::array{slide<5, 1>, slide<5, 2>},
                                        std::array{slide<7, 1>, slide<7, 2>}};
    static constexpr std::array grouped{slide<1, 1>, sum_groups<2>, sum_groups<4>,
                                        sum_groups<std::min<int>(8, lanes)>};
    (strip.window > 1 ? sliding[strip.window / 2 - 1][strip.step - 1]
                      : grouped[std::countr_zero(static_cast<std::uint64_t>(strip.group))])(strip);
  }

  template <int Pixels>
  [[gnu::always_inline]] static void store(const Strip& strip, std::int64_t first,
                                           std::int64_t channel, const Vector (&sums)[Pixels]) {
    float* place = strip.sums + first * strip.pitch + channel;
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel, place += strip.pitch) {
      L::store(place, sums[pixel]);
    }
  }

  // It also asks for the next line, since the processor does not foresee a walk across pixels.
  template <int Pixels>
  [[gnu::always_inline]] static const float* const* pixels_of(const Strip::Row& row,
                                                              std::int64_t first,
                                                              std::int64_t channel) {
    const float* const* pixels = row.pixels + first;
    // Or else GCC keeps the offset of each entry in a register of its own, and runs out.
    asm("" : "+r"(pixels));
    if (row.ahead != 0) {
      const std::int64_t offset = row.ahead + channel * std::int64_t{sizeof(float)};
#pragma GCC unroll 16
      for (int at = 0; at < Pixels; ++at) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(pixels[at]) + offset, 0, 2);
      }
      asm("" : "+r"(pixels));
    }
    return pixels;
  }

  template <int Window, int Step>
  static void slide(const Strip& given) {
    const Strip strip = given;
    for (std::int64_t first = 0; first < strip.count; first += strip_unit) {
      for (std::int64_t next = 0; next < strip.channels; next += lanes) {
        const std::int64_t channel = std::min(next, strip.channels - lanes);
        Vector sums[strip_unit] = {};
        for (const Strip::Row* row = strip.rows; row != strip.rows + strip.row_count; ++row) {
          Vector filters[Window];
#pragma GCC unroll 8
          for (int tap = 0; tap < Window; ++tap) {
            filters[tap] = L::load(row->filters + tap * strip.channels + channel);
          }
          const float* const* pixels = pixels_of<strip_unit * Step>(*row, first * Step, channel);
#pragma GCC unroll 32
          for (int at = 0; at < (strip_unit - 1) * Step + Window; ++at) {
            const Vector pixel = in_register(L::load(pixels[at] + channel));
#pragma GCC unroll 8
            for (int tap = 0; tap < Window; ++tap) {
              if (at >= tap && (at - tap) % Step == 0 && (at - tap) / Step < strip_unit) {
                sums[(at - tap) / Step] += pixel * filters[tap];
              }
            }
          }
        }
        store(strip, first, channel, sums);
      }
    }
  }

  // Or else the compiler loads it again for each use.
  [[gnu::always_inline]] static Vector in_register(Vector vector) {
#ifdef __x86_64__
    asm("" : "+v"(vector));
#endif
    return vector;
  }

  // Sum number r of a lane is for the channel whose number differs from its own in the bits of r.
  template <int Group>
  static void sum_groups(const Strip& given) {
    constexpr int unit = std::min<int>(strip_unit, Isa::registers / 2 / Group);
    const Strip strip = given;
    for (std::int64_t first = 0; first < strip.count; first += unit) {
      for (std::int64_t next = 0; next < strip.channels; next += lanes) {
        const std::int64_t channel = std::min(next, strip.channels - lanes);
        Vector sums[unit][Group] = {};
        for (const Strip::Row* row = strip.rows; row != strip.rows + strip.row_count; ++row) {
          const float* const* table = pixels_of<unit>(*row, first, channel);
          Vector pixels[unit];
#pragma GCC unroll 8
          for (int at = 0; at < unit; ++at) {
            pixels[at] = L::load(table[at] + channel);
          }
#pragma GCC unroll 8
          for (int other = 0; other < Group; ++other) {
            const Vector filter =
                in_register(L::load(row->filters + other * strip.channels + channel));
#pragma GCC unroll 8
            for (int at = 0; at < unit; ++at) {
              sums[at][other] += pixels[at] * filter;
            }
          }
        }
        Vector totals[unit];
#pragma GCC unroll 8
        for (int at = 0; at < unit; ++at) {
          totals[at] = gathered<Group>(sums[at], std::make_integer_sequence<int, lanes>());
        }
        store(strip, first, channel, totals);
      }
    }
  }

  template <int Count, int... Lane>
  [[gnu::always_inline]] static Vector gathered(const Vector* sums,
                                                std::integer_sequence<int, Lane...> all) {
    if constexpr (Count == 1) {
      return sums[0];
    } else {
      const Vector upper = gathered<Count / 2>(sums + Count / 2, all);
      return gathered<Count / 2>(sums, all) +
             __builtin_shufflevector(upper, upper, (Lane ^ (Count / 2))...);
    }
  }

  template <bool IsMax>
  static void pool(const Strip& given) {
    const Strip strip = given;
    for (std::int64_t first = 0; first < strip.count; first += strip_unit) {
      for (std::int64_t next = 0; next < strip.channels; next += lanes) {
        const std::int64_t channel = std::min(next, strip.channels - lanes);
        Vector sums[strip_unit];
#pragma GCC unroll 8
        for (Vector& sum : sums) {
          sum = L::splat(IsMax ? L::hidden : 0);
        }
        for (const Strip::Row* row = strip.rows; row != strip.rows + strip.row_count; ++row) {
          const float* const* pixels = pixels_of<strip_unit>(*row, first, channel);
#pragma GCC unroll 8
          for (int at = 0; at < strip_unit; ++at) {
            const Vector pixel = L::load(pixels[at] + channel);
            if constexpr (IsMax) {
              // NOLINTNEXTLINE(misc-redundant-expression)
              sums[at] = pixel != pixel ? pixel : L::greater(sums[at], pixel);
            } else {
              sums[at] += pixel;
            }
          }
        }
        store(strip, first, channel, sums);
      }
    }
  }

  // The points are 0, 1, -1 and infinity for a side of 2. For 4 they are 0, a, -a, b, -b and
  // infinity, which give half the error of 1 and 2.
  static constexpr float b = std::numbers::sqrt2_v<float>;
  static constexpr float a = b / 2;

  [[gnu::always_inline]] static void spread(Vector (&d)[4]) {
    const Vector first = d[0] - d[2];
    const Vector sum = d[2] + d[1];
    d[3] -= d[1];
    d[2] -= d[1];
    d[1] = sum;
    d[0] = first;
  }

  [[gnu::always_inline]] static void spread(Vector (&d)[6]) {
    const Vector even_a = d[4] - 2 * d[2];
    const Vector odd_a = d[3] - 2 * d[1];
    const Vector even_b = d[4] - 0.5F * d[2];
    const Vector odd_b = d[3] - 0.5F * d[1];
    d[0] += d[4] - 2.5F * d[2];
    d[5] += d[1] - 2.5F * d[3];
    d[1] = even_a + a * odd_a;
    d[2] = even_a - a * odd_a;
    d[3] = even_b + b * odd_b;
    d[4] = even_b - b * odd_b;
  }

  // These leave the pixels in the first places.
  [[gnu::always_inline]] static void collect(Vector (&m)[4]) {
    m[0] += m[1] + m[2];
    m[1] += m[3] - m[2];
  }

  [[gnu::always_inline]] static void collect(Vector (&m)[6]) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    m[0] += even_a + even_b;
    m[1] = a * odd_a + b * odd_b;
    m[2] = 0.5F * even_a + 2 * even_b;
    m[3] = m[5] + a / 2 * odd_a + 2 * b * odd_b;
  }

  // Applies `Transform` down the columns of a square, and then along its first `Kept` rows.
  template <int Size, int Kept, void (*Transform)(Vector (&)[Size]), typename Load, typename Store>
  [[gnu::always_inline]] static void both_ways(const Load& load, const Store& store) {
    Vector square[Kept][Size];
#pragma GCC unroll 8
    for (int column = 0; column < Size; ++column) {
      Vector values[Size];
#pragma GCC unroll 8
      for (int row = 0; row < Size; ++row) {
        values[row] = load(row * Size + column);
      }
      Transform(values);
#pragma GCC unroll 8
      for (int row = 0; row < Kept; ++row) {
        square[row][column] = values[row];
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < Kept; ++row) {
      Transform(square[row]);
#pragma GCC unroll 8
      for (int column = 0; column < Kept; ++column) {
        store(row, column, square[row][column]);
      }
    }
  }

  static void to_points(std::int64_t side, const float* const* pixels, std::int64_t channels,
                        float* points, std::int64_t stride) {
    (side == 4 ? spread_tile<6> : spread_tile<4>)(pixels, channels, points, stride);
  }

  template <int Size>
  static void spread_tile(const float* const* pixels, std::int64_t channels, float* points,
                          std::int64_t stride) {
    for (std::int64_t next = 0; next < channels; next += lanes) {
      const std::int64_t channel = std::min(next, channels - lanes);
      both_ways<Size, Size, spread>([&](int at) { return L::load(pixels[at] + channel); },
                                    [&](int row, int column, Vector value) {
                                      L::store(points + (row * Size + column) * stride + channel,
                                               value);
                                    });
    }
  }

  static void from_points(std::int64_t side, const float* points, std::int64_t stride,
                          std::int64_t channels, float* pixels, std::int64_t pitch,
                          std::int64_t line_pitch) {
    (side == 4 ? collect_tile<6> : collect_tile<4>)(points, stride, channels, pixels, pitch,
                                                    line_pitch);
  }

  template <int Size>
  static void collect_tile(const float* points, std::int64_t stride, std::int64_t channels,
                           float* pixels, std::int64_t pitch, std::int64_t line_pitch) {
    for (std::int64_t channel = 0; channel < channels; channel += lanes) {
      both_ways<Size, Size - 2, collect>(
          [&](int at) { return L::load(points + at * stride + channel); },
          [&](int row, int column, Vector value) {
            L::store(pixels + row * line_pitch + column * pitch + channel, value);
          });
    }
  }

  static bool are_moderate(const float* values, std::int64_t count) {
    constexpr auto limit = std::bit_cast<std::int32_t>(0x1p64F);
    using Integers = typename L::Integers;
    Integers margins{};
    for (std::int64_t next = 0; next < count; next += lanes) {
      margins |= limit - __builtin_bit_cast(
                             Integers, L::bits(L::load(values + std::min(next, count - lanes))) &
                                           0x7FFFFFFFU);
    }
    bool is_moderate = true;
    for (int lane = 0; lane < lanes; ++lane) {
      is_moderate = is_moderate && margins[lane] >= 0;
    }
    return is_moderate;
  }
};

}  // namespace hostjit::runtime::convolution
