// Every quantised kernel that this processor has, and AMX's on an emulator of its instructions.
#include <doctest/doctest.h>

#include <cmath>
#include <random>
#include <vector>

#include "runtime/cpu/quantized/amx.hpp"
#include "runtime/cpu/vector/routines.hpp"
#include "runtime/wide.hpp"

namespace hostjit::runtime::matmul {
namespace {

using Index = std::int64_t;

// From the pseudocode of Intel's manual.
struct EmulatedAmx {
  static inline std::uint8_t registers[8][16][64];
  static inline bool is_configured = false;
  static inline int additions = 0;

  static void configure() { is_configured = true; }
  static void release() { is_configured = false; }
  template <int Register>
  static void clear() {
    std::memset(registers[Register], 0, sizeof registers[0]);
  }
  template <int Register>
  static void load(const std::byte* rows, Index pitch) {
    for (int row = 0; row < 16; ++row) {
      std::memcpy(registers[Register][row], rows + row * pitch, 64);
    }
  }
  template <int Register>
  static void store(void* rows) {
    std::memcpy(rows, registers[Register], sizeof registers[0]);
  }
  template <bool IsBf16, int Sums, int Rows, int Panel>
  static void add() {
    additions += is_configured ? 1 : -1'000'000;
    const auto real = [](const std::uint8_t* bytes) {
      return std::bit_cast<float>(std::uint32_t{bytes[0]} << 16U | std::uint32_t{bytes[1]} << 24U);
    };
    for (Index row = 0; row < 16; ++row) {
      for (Index column = 0; column < 16; ++column) {
        std::conditional_t<IsBf16, float, std::int32_t> sum{};
        std::memcpy(&sum, &registers[Sums][row][4 * column], 4);
        for (Index at = 0; at < 64; at += IsBf16 ? 2 : 1) {
          const std::uint8_t* a = &registers[Rows][row][at];
          const std::uint8_t* b = &registers[Panel][at / 4][4 * column + at % 4];
          if constexpr (IsBf16) {
            sum += real(a) * real(b);
          } else {
            sum += static_cast<std::int8_t>(*a) * *b;
          }
        }
        std::memcpy(&registers[Sums][row][4 * column], &sum, 4);
      }
    }
  }
};

// `vpdpbusd`, in a tile of AVX-512's shape.
struct EmulatedVnni : TileOf<6, 4, true>, AsStored<Wide> {
  using Sum = Lanes<Wide, float>::Integers;

  static void add(Sum& sum, Bits weights, Bits row) {
    for (unsigned shift = 0; shift < 32; shift += 8) {
      sum += Sum(weights >> shift & 255U) * (Sum(row << (24 - shift)) >> 24);
    }
  }
};

std::vector<QuantizedKernel> all_kernels(Format format) {
  std::vector<QuantizedKernel> kernels = kernels_for(format, isa());
  kernels.push_back(
      {"emulated AMX", format == Format::bf16
                           ? MatrixDot<Wide, PairDot<Wide, 6, 4>, EmulatedAmx>::multiply
                           : MatrixDot<Wide, EmulatedVnni, EmulatedAmx>::multiply});
  return kernels;
}

struct Problem {
  Quantized layout;
  Index height;
  std::vector<float> a = std::vector<float>(height * layout.k);
  std::vector<float> b = std::vector<float>(layout.n * layout.k);

  void check(double tolerance) {
    PanelMemory memory;
    const Tensor bytes =
        encode(layout, {DType::f32, b.data(), std::array{layout.n, layout.k}}, memory)
            .value();  // NOLINT
    std::vector<std::byte> rounded(height * layout.row_bytes());
    std::vector<std::byte*> rows;
    for (Index row = 0; row < height; ++row) {
      rows.push_back(&rounded[row * layout.row_bytes()]);
      routines_for(isa()).round_row(layout, &a[row * layout.k], rows.back());
    }
    std::vector<double> wanted(height * layout.n);
    double scale = 0;
    for (Index at = 0; at < std::ssize(wanted); ++at) {
      for (Index k = 0; k < layout.k; ++k) {
        wanted[at] += double{a[at / layout.n * layout.k + k]} * b[at % layout.n * layout.k + k];
      }
      scale = std::max(scale, std::abs(wanted[at]));
    }
    for (const QuantizedKernel& kernel : all_kernels(layout.format)) {
      INFO(kernel.name, " ", name_of(layout.format), " ", height, "x", layout.k, "x", layout.n,
           " in ", layout.group);
      Block block{};
      block.rows = rows.data();
      block.height = height;
      block.b = {static_cast<std::byte*>(bytes.data()), DType::u8, layout.k, layout.n};
      block.is_far = true;
      block.pitch = layout.panels() * Quantized::panel;
      std::vector<float> sums(height * block.pitch, NAN);
      block.sums = reinterpret_cast<std::byte*>(sums.data());
      block.format = layout.format;
      block.group = layout.group;
      kernel.multiply(block);
      CHECK(std::ranges::all_of(wanted, [&](const double& each) {
        const Index at = &each - wanted.data();
        return std::abs(sums[at / layout.n * block.pitch + at % layout.n] - each) <=
               tolerance * scale;
      }));
    }
  }
};

constexpr std::array formats{Format::int8, Format::int4, Format::bf16};

TEST_CASE("quantised kernels multiply numbers that their formats hold exactly") {
  std::mt19937 random(1);
  const auto one_of = [&](std::initializer_list<Index> all) {
    return all.begin()[random() % all.size()];
  };
  for (int trial = 0; trial < 150; ++trial) {
    Problem problem{
        {formats[trial % 3], one_of({32, 64, 128, 128, 256}), one_of({1, 16, 17, 40, 64, 100, 150}),
         one_of({1, 33, 47, 80, 128, 300, 1100})},
        one_of({1, 2, 3, 4, 5, 6, 7, 13, 16, 35, 50})};
    // Each subgroup spans sixteen levels from -127 up, times its group's scale.
    const auto fill = [&](std::vector<float>& all) {
      for (Index at = 0; at < std::ssize(all); ++at) {
        const Index k = at % problem.layout.k;
        const Index level = k % 32 == 0 ? 0 : k % 32 == 1 ? 15 : static_cast<Index>(random() % 16);
        all[at] =
            std::ldexp(static_cast<float>(level * 16 - 127),
                       static_cast<int>((at / problem.layout.k + k / problem.layout.group) % 3));
      }
    };
    fill(problem.a);
    fill(problem.b);
    // Where padding shares a subgroup, zero too must be among its levels.
    const bool is_padded = problem.layout.format == Format::int4 && problem.layout.k % 32 != 0;
    problem.check(is_padded ? 0.1 : 1e-6);
  }
  CHECK(EmulatedAmx::additions > 0);
  CHECK(!EmulatedAmx::is_configured);
}

TEST_CASE("no quantised kernel saturates") {
  for (const Format format : formats) {
    for (const auto& [height, k] : {std::pair<Index, Index>{17, 64}, {1, 140'000}, {3, 140'000}}) {
      for (const int signs : {0, 1, 2, 3}) {
        Problem problem{{.format = format, .n = 2, .k = k}, height};
        std::ranges::fill(problem.a, signs % 2 == 0 ? 127 : -127);
        std::ranges::fill(problem.b, signs / 2 == 0 ? 127 : -127);
        problem.check(k == 64 ? 0 : 2e-6);
      }
    }
  }
}

TEST_CASE("the check before a kernel is trusted tells a right one from a wrong one") {
  const auto forgets_a_row = [](const Block& block) {
    Block shorter = block;
    --shorter.height;
    (block.format == Format::bf16 ? portable_bf16 : portable_integers).multiply(shorter);
  };
  for (const Format format : formats) {
    for (const QuantizedKernel& kernel : all_kernels(format)) {
      CHECK_MESSAGE(agrees_with_portable(kernel, format), kernel.name);
    }
    CHECK(!agrees_with_portable({"wrong", forgets_a_row}, format));
  }
}

}  // namespace
}  // namespace hostjit::runtime::matmul
