// Register tiles over quantised panels. A group's products are summed exactly in integers, and then
// scaled into floats, in an order that depends on K alone.
#pragma once

#include "runtime/cpu/quantized/dots.hpp"
#include "runtime/cpu/quantized/kernels.hpp"
#include "runtime/cpu/vector/elements.hpp"

namespace hostjit::runtime::matmul {

// Each slice of K is summed from zero.
inline constexpr std::int64_t quantized_slice = 1024;

struct QuantizedTile {
  std::byte* const* rows;
  // The slice, in bytes of a row.
  std::int64_t first;
  std::int64_t end;
  std::int64_t group;
  std::int64_t row_groups;  // where a row has the first `RowGroup` of the slice
  const std::byte* b;
  std::int64_t panel_stride;  // in bytes
  float* sums;
  std::int64_t pitch;
  std::int64_t sums_stride;  // between panels
  bool adds;
  // Each step asks for what lies here, and twice moves on by `ahead_step`.
  const std::byte* ahead;
  std::int64_t ahead_step;
};

template <typename Isa, typename Dot>
class QuantizedTiles {
  using L = Lanes<Isa, float>;
  using Vector = typename L::Vector;
  using Bits = typename L::Bits;
  using Sum = typename Dot::Sum;
  using Shorts = typename L::Shorts;

  static constexpr bool is_bf16 = std::is_same_v<Sum, Vector>;
  static constexpr std::int64_t line = Quantized::line;
  static constexpr int per_panel = Quantized::panel / L::count;
  // So few rows wait for memory, which is quickest in several long streams.
  static constexpr int thin_rows = 2;
  static constexpr int thin_panels = 4 / per_panel;
  // They ask this many bytes ahead, since the processor's own prefetching stops at each page.
  static constexpr std::int64_t thin_lead = 2048;
  static constexpr Quantized unpacked{.group = Quantized::subgroup};

 public:
  static void multiply(const Block& block) {
    const Quantized layout = block.layout();
    const std::int64_t panel_bytes = layout.panel_bytes();
    const bool is_thin = block.height <= thin_rows;
    QuantizedTile tile;
    tile.group = is_bf16 ? 2 * quantized_slice : layout.group;
    tile.pitch = block.pitch;
    for (std::int64_t panel = 0, count = 0; panel < layout.panels(); panel += count) {
      const std::int64_t left = layout.panels() - panel;
      const int panels = std::min<int>(is_thin ? thin_panels : Dot::panels,
                                       std::bit_floor(std::min<std::uint64_t>(left, 4)));
      const std::int64_t apart = is_thin ? left / panels : 1;
      count = panels * apart;
      tile.sums_stride = apart * Quantized::panel;
      tile.ahead = block.b.data + (panel + count) * panel_bytes;
      tile.ahead_step = is_thin || !block.is_far ? 0 : prefetch_step(block, panels);
      for (std::int64_t each = panel; each < panel + apart; ++each) {
        multiply_panels(block, layout, each, panels, apart * panel_bytes, tile);
      }
    }
  }

 private:
  // The tiles of these panels share the next ones' lines.
  static std::int64_t prefetch_step(const Block& block, int panels) {
    const std::int64_t bytes = block.format == Format::int4 ? 20 : 34;
    return std::min<std::int64_t>(divide_up(panels * bytes * Dot::rows, block.height), line);
  }

  static void multiply_panels(const Block& block, const Quantized& layout, std::int64_t panel,
                              int panels, std::int64_t stride, QuantizedTile& tile) {
    alignas(64) std::byte copy[is_bf16 ? 1 : Dot::panels * unpacked.bytes_before(quantized_slice)];
    const std::int64_t padded = block.runs > 1 ? layout.k / block.runs : layout.padded_k();
    const std::byte* b = block.b.data + panel * layout.panel_bytes();
    const auto advance = [&](std::int64_t& run, std::int64_t& first) {
      first = first + quantized_slice < padded ? first + quantized_slice : 0;
      run += first == 0 ? 1 : 0;
    };
    for (std::int64_t run = 0, first = 0; run < block.runs; advance(run, first)) {
      tile.adds = run > 0 || first > 0;
      tile.first = first * (is_bf16 ? 2 : 1);
      tile.end = std::min(first + quantized_slice, padded) * (is_bf16 ? 2 : 1);
      tile.row_groups =
          padded + (first == 0 ? 0 : first / layout.group * std::int64_t{sizeof(RowGroup)});
      tile.rows = block.rows + run * block.height;
      tile.sums = reinterpret_cast<float*>(block.sums) + panel * Quantized::panel;
      tile.b = b + (tile.adds ? layout.bytes_before(run * padded + first) : 0);
      tile.panel_stride = stride;
      if constexpr (!is_bf16) {
        if (layout.format == Format::int4 && block.height <= thin_rows) {
          multiply_rows<true, thin_rows>(block.height, panels, tile);
          continue;
        }
        if (layout.format == Format::int4) {
          unpack(panels, copy, tile);
        }
      }
      std::int64_t height = block.height;
      if constexpr (requires { &Dot::multiply_matrices; }) {
        height -= Dot::multiply_matrices(height, panels, tile);
      }
      multiply_rows<false, Dot::rows>(height, panels, tile);
    }
  }

  template <bool IsInt4, int Rows, int Panels>
  static constexpr auto kernel() -> void (*)(QuantizedTile&) {
    if constexpr (Panels <=
                  (Rows <= thin_rows ? std::max(thin_panels, Dot::panels) : Dot::panels)) {
      return add_groups<IsInt4, Rows, Panels * per_panel>;
    }
    return nullptr;
  }

  template <bool IsInt4, int MostRows>
  static void multiply_rows(std::int64_t height, int panels, QuantizedTile& tile) {
    static constexpr auto kernels = []<int... Row>(std::integer_sequence<int, Row...>) {
      return std::array{std::array{kernel<IsInt4, Row + 1, 1>(), kernel<IsInt4, Row + 1, 2>(),
                                   kernel<IsInt4, Row + 1, 4>()}...};
    }(std::make_integer_sequence<int, MostRows>());
    while (height > 0) {
      // A tile of few rows has too few sums to hide latency, so the last two share their rows.
      const std::int64_t rows =
          height <= MostRows ? height : std::min<std::int64_t>(MostRows, (height + 1) / 2);
      kernels[rows - 1][panels / 2](tile);
      tile.rows += rows;
      tile.sums += rows * tile.pitch;
      height -= rows;
    }
  }

  template <typename T>
  [[gnu::always_inline]] static T read(const std::byte* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
  }

  // What makes bytes of a subgroup's nibbles. No byte carries into the next.
  struct Levels {
    Shorts step;
    Shorts first;

    [[gnu::always_inline]] static Levels at(const std::byte* address) {
      const Bits pair = Elements<Isa, float>::load_u16(address);
      const auto both = __builtin_bit_cast(Shorts, pair | pair << 16U);
      return {both & 0xFFU, (both & 0xFF00U) | both >> 8U};
    }
    [[gnu::always_inline]] Bits codes(Bits nibbles) const {
      return __builtin_bit_cast(Bits,
                                (__builtin_bit_cast(Shorts, nibbles) & 0x0F0FU) * step + first);
    }
  };

  // For many rows, a slice of `int4` becomes one of `int8` once.
  static void unpack(int panels, std::byte* copy, QuantizedTile& tile) {
    constexpr std::int64_t stride = unpacked.bytes_before(quantized_slice);
    for (int panel = 0; panel < panels; ++panel) {
      const std::byte* from = tile.b + panel * tile.panel_stride;
      std::byte* to = copy + panel * stride;
      for (std::int64_t at = tile.first; at < tile.end; at += Quantized::subgroup) {
        if ((at & (tile.group - 1)) == 0) {
          std::memcpy(std::exchange(to, to + line), std::exchange(from, from + line), line);
        }
        for (int offset = 0; offset < line; offset += Isa::vector_bytes) {
          const Levels levels = Levels::at(from + offset / 2);
#pragma GCC unroll 4
          for (int each = 0; each < 4; ++each) {
            const auto nibbles = read<Bits>(from + line / 2 + each * line + offset);
            const Bits low = levels.codes(nibbles);
            const Bits high = levels.codes(nibbles >> 4U);
            std::memcpy(to + line * 2 * each + offset, &low, sizeof low);
            std::memcpy(to + (2 * each + 1) * line + offset, &high, sizeof high);
          }
        }
        from += line / 2 + 4 * line;
        to += 8 * line;
      }
    }
    tile.b = copy;
    tile.panel_stride = stride;
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void add_step(Sum (&sums)[Rows][Vectors],
                                              const std::byte* const* rows, std::int64_t at,
                                              const Bits (&codes)[Vectors]) {
    decltype(Dot::weights(Bits{})) weights[Vectors];
#pragma GCC unroll 8
    for (int vector = 0; vector < Vectors; ++vector) {
      weights[vector] = Dot::weights(codes[vector]);
    }
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const auto factor = Dot::row(Bits{} + read<std::uint32_t>(rows[row] + at));
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        Dot::add(sums[row][vector], weights[vector], factor);
      }
    }
  }

  template <bool IsInt4, int Rows, int Vectors>
  static void add_groups(QuantizedTile& tile) {
    const std::byte* rows[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      rows[row] = tile.rows[row];
    }
    const std::int64_t stride = tile.panel_stride;
    const std::byte* b = tile.b;
    const std::byte* ahead = tile.ahead;
    const std::int64_t ahead_step = tile.ahead_step;
    Vector totals[Rows][Vectors] = {};
    for (std::int64_t at = tile.first, scaling = tile.row_groups; at < tile.end;
         scaling += sizeof(RowGroup)) {
      const std::int64_t end = std::min(at + tile.group, tile.end);
      const std::byte* scales = std::exchange(b, b + (is_bf16 ? 0 : line));
      Sum sums[Rows][Vectors];
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        Sum start{};
        if constexpr (Dot::is_unsigned) {
          start += read<RowGroup>(rows[row] + scaling).correction;
        }
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[row][vector] = start;
        }
      }
      do {
        Bits codes[Vectors];
        if constexpr (IsInt4) {
          Levels levels[Vectors];
#pragma GCC unroll 8
          for (int vector = 0; vector < Vectors; ++vector) {
            levels[vector] =
                Levels::at(b + vector / per_panel * stride + vector % per_panel * L::count * 2);
          }
          b += line / 2;
#pragma GCC unroll 8
          for (int step = 0; step < 8; ++step, at += 4) {
#pragma GCC unroll 8
            for (int vector = 0; vector < Vectors; ++vector) {
              if (step % 2 == 0 && vector % per_panel == 0) {
                __builtin_prefetch(place_of(b, vector, stride) + thin_lead);
              }
              codes[vector] =
                  levels[vector].codes(read<Bits>(place_of(b, vector, stride)) >> step % 2 * 4);
            }
            add_step(sums, rows, at, codes);
            b += step % 2 * line;
          }
        } else {
          if constexpr (Rows > thin_rows) {
            __builtin_prefetch(ahead, 0, 2);
            __builtin_prefetch(ahead + ahead_step, 0, 2);
            ahead += 2 * ahead_step;
          }
#pragma GCC unroll 8
          for (int vector = 0; vector < Vectors; ++vector) {
            if (Rows <= thin_rows && vector % per_panel == 0) {
              __builtin_prefetch(place_of(b, vector, stride) + thin_lead);
            }
            codes[vector] = read<Bits>(place_of(b, vector, stride));
          }
          add_step(sums, rows, at, codes);
          at += 4;
          b += line;
        }
      } while (at != end);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
        for (int vector = 0; vector < Vectors; ++vector) {
          Vector& total = totals[row][vector];
          if constexpr (is_bf16) {
            total = sums[row][vector];
          } else {
            const Vector scaled = __builtin_convertvector(sums[row][vector], Vector) *
                                  read<Vector>(place_of(scales, vector, stride));
            total += scaled * read<RowGroup>(rows[row] + scaling).scale;
          }
        }
      }
    }
    tile.ahead = ahead;
    float* const first_sum = tile.sums;
    const std::int64_t pitch = tile.pitch;
    const std::int64_t sums_stride = tile.sums_stride;
    const bool adds = tile.adds;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) {
        float* own = first_sum + row * pitch + vector / per_panel * sums_stride +
                     vector % per_panel * L::count;
        L::store(own, adds ? L::load(own) + totals[row][vector] : totals[row][vector]);
      }
    }
  }

  [[gnu::always_inline]] static const std::byte* place_of(const std::byte* b, int vector,
                                                          std::int64_t stride) {
    return b + vector / per_panel * stride + vector % per_panel * Isa::vector_bytes;
  }
};

}  // namespace hostjit::runtime::matmul
