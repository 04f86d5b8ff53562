// Running an operation on ranks, which only the caller of a run can do.
#pragma once

#include <optional>

#include "interp/external.hpp"
#include "ir/ranks.hpp"

namespace hostjit::interp {

// One run of such an operation, in either engine.
struct RankStep {
  ir::Opcode opcode;
  ir::Location location;
  ir::Phase phase = ir::Phase::whole;
  Collective::Reduction reduction = Collective::Reduction::sum;
  int dim = 0;
  // The root of a broadcast, or the scalar to reduce.
  std::int64_t value = 0;

  struct Tensors {
    Tensor input;
    Tensor output;
  };
  // They lie in `ir::travelling_order`, with no gaps, and apart.
  std::optional<Tensors> tensors;
};

// Gives the operation's value. The start of a collective does all of it.
Datum perform_on_ranks(const Step& step, Memory& memory, Host* host);

}  // namespace hostjit::interp
