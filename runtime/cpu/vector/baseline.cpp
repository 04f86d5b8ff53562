// The vector code with the instructions that every processor has.
#include "runtime/cpu/attention/attend.hpp"
#include "runtime/cpu/convolution/vectors.hpp"
#include "runtime/cpu/matmul/tiles.hpp"
#include "runtime/cpu/quantized/rounding.hpp"
#include "runtime/cpu/quantized/tiles.hpp"
#include "runtime/cpu/vector/routines.hpp"

namespace hostjit::runtime {
namespace {

struct Baseline {
  static constexpr int vector_bytes = 16;
#ifdef __aarch64__
  static constexpr int registers = 32;
#else
  static constexpr int registers = 16;
#endif

  template <typename Vector>
  static auto to_nearest(Vector values) {
    // Apart, so that it is not fused with the product that made the values.
    const Vector bounded = values < 128 ? values : Vector{};
    return __builtin_convertvector(bounded + 0x1.8p23F - 0x1.8p23F, decltype(values < values));
  }
};

#ifdef __aarch64__
struct SignedDot : matmul::TileOf<4, 1>, matmul::AsStored<Baseline> {
  using Sum = Lanes<Baseline, float>::Integers;

  static Bits weights(Bits codes) { return codes ^ 0x80808080U; }
  static void add(Sum& sum, Bits weights, Bits row) {
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum)
        : "w"(weights), "w"(row));
  }
};
#endif

}  // namespace

const Routines baseline_routines{attention::attend<Baseline>, matmul::multiply<Baseline>,
                                 Rounding<Baseline>::round_row,
                                 convolution::Vectors<Baseline>::routines()};

namespace matmul {
const QuantizedKernel portable_integers{"portable",
                                        QuantizedTiles<Baseline, WideningDot<Baseline>>::multiply};
const QuantizedKernel portable_bf16{"portable",
                                    QuantizedTiles<Baseline, PairDot<Baseline, 2, 1>>::multiply};
#ifdef __aarch64__
const QuantizedKernel neon_integers{"NEON sdot", QuantizedTiles<Baseline, SignedDot>::multiply,
                                    false};
#endif
}  // namespace matmul

}  // namespace hostjit::runtime
