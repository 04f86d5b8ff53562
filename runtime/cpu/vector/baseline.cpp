// The vector code with the instructions that every processor has.
#include "runtime/cpu/attention/attend.hpp"
#include "runtime/cpu/matmul/tiles.hpp"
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
};

}  // namespace

const Routines baseline_routines{attention::attend<Baseline>, matmul::multiply<Baseline>};

}  // namespace hostjit::runtime
