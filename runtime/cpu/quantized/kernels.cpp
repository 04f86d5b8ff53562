#include "runtime/cpu/quantized/kernels.hpp"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime::matmul {
namespace {

#ifdef __x86_64__
// Without this, the first instruction of AMX ends the process. Linux refuses it if a thread's
// signal stack is too small.
bool may_use_amx() {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

QuantizedKernel choose(Format format) {
  std::vector<QuantizedKernel> kernels = kernels_for(format, isa());
  while (!kernels.back().is_proven &&
         !(agrees_with_portable(kernels.back(), format) &&
           (format == Format::bf16 || agrees_with_portable(kernels.back(), Format::int4)))) {
    warn(fmt::format("the {} kernel for {} gives wrong sums, and is not used", kernels.back().name,
                     name_of(format)));
    kernels.pop_back();
  }
  return kernels.back();
}

}  // namespace

std::vector<QuantizedKernel> kernels_for(Format format, [[maybe_unused]] Isa isa) {
  const bool is_bf16 = format == Format::bf16;
  std::vector<QuantizedKernel> kernels{is_bf16 ? portable_bf16 : portable_integers};
  [[maybe_unused]] const auto add = [&](bool is_able, const QuantizedKernel& kernel) {
    if (is_able) {
      kernels.push_back(kernel);
    }
  };
#ifdef __x86_64__
  add(isa >= Isa::avx2, is_bf16 ? avx2_bf16 : format == Format::whole ? avx2_whole : avx2_integers);
  // It belongs to no level, so a lowered one lacks it.
  add(!is_bf16 && isa >= Isa::avx2 && isa == processor_isa() && has_avx_vnni(), avx_vnni_integers);
  add(isa >= Isa::avx512 && format != Format::whole, is_bf16 ? avx512_bf16 : avx512_integers);
  add(isa >= Isa::avx512vnni && (!is_bf16 || has_bf16_dots()), is_bf16 ? dot_bf16 : vnni_integers);
  add(isa >= Isa::amx && has_bf16_dots() && may_use_amx(), is_bf16 ? amx_bf16 : amx_integers);
#elif defined(__aarch64__)
  add(!is_bf16 && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, neon_integers);
#endif
  return kernels;
}

// On whole numbers and powers of two, whose sums are exact in any order.
bool agrees_with_portable(const QuantizedKernel& kernel, Format format) {
  constexpr std::int64_t height = 3 * matrix_rows + 3;
  const Quantized layout{.format = format, .n = 7 * Quantized::panel, .k = 192};
  std::uint32_t state = 1;
  const auto filled = [&](std::int64_t rows) {
    Tensor matrix = Tensor::empty(DType::f32, std::array{rows, layout.k});
    for (std::int64_t at = 0; at < matrix.element_count(); ++at) {
      state = state * 1664525U + 1013904223U;
      static_cast<float*>(matrix.data())[at] =
          at % 64 == 0 ? 127 : static_cast<float>((state >> 16U) % 255) - 127;
    }
    return matrix;
  };
  PanelMemory memory;
  const std::optional<Tensor> bytes = encode(layout, filled(layout.n), memory);
  if (!bytes) {
    return false;
  }
  const Tensor input = filled(height);
  std::vector<std::byte> rounded(height * layout.row_bytes());
  std::array<std::byte*, height> rows{};
  for (std::int64_t row = 0; row < height; ++row) {
    rows[row] = &rounded[row * layout.row_bytes()];
    baseline_routines.round_row(layout, static_cast<float*>(input.data()) + row * layout.k,
                                rows[row]);
  }
  const auto sums_of = [&](const QuantizedKernel& each) {
    std::vector<float> sums(height * layout.n);
    Block block{};
    block.rows = rows.data();
    block.height = height;
    block.b = {static_cast<std::byte*>(bytes->data()), DType::u8, layout.k, layout.n};
    block.sums = reinterpret_cast<std::byte*>(sums.data());
    block.pitch = layout.n;
    block.format = format;
    block.group = layout.group;
    each.multiply(block);
    return sums;
  };
  // The scales of `int4` are no powers of two.
  return std::ranges::equal(sums_of(kernel),
                            sums_of(format == Format::bf16 ? portable_bf16 : portable_integers),
                            [&](float got, float wanted) {
                              return std::abs(got - wanted) <= (format == Format::int4 ? 0.25F : 0);
                            });
}

const QuantizedKernel& kernel_for(Format format) {
  if (format == Format::bf16) {
    static const QuantizedKernel floats = choose(Format::bf16);
    return floats;
  }
  if (format == Format::whole) {
    static const QuantizedKernel whole = choose(Format::whole);
    return whole;
  }
  static const QuantizedKernel integers = choose(Format::int8);
  return integers;
}

}  // namespace hostjit::runtime::matmul
