// Running a `call`, and the other things that only the caller of a run can do.
#pragma once

#include <span>
#include <vector>

#include "interp/memory.hpp"
#include "interp/step.hpp"

namespace hostjit::interp {

struct RankStep;

// These functions end the run by throwing an exception that has its place already.
class Host {
 public:
  virtual ~Host() = default;

  // At the back edge of a loop.
  virtual void poll(ir::Location location) = 0;
  virtual void call(std::string_view name, ir::Location location, std::span<const Datum> arguments,
                    std::span<Datum> results) = 0;
  // Gives the value of an operation that has a scalar one.
  virtual std::int64_t communicate(const RankStep& step) = 0;
};

// Gives the operation's results. `outs` are its destinations.
std::vector<Datum> perform_call(const Step& step, std::span<const Datum> outs, Memory& memory,
                                Host* host);

}  // namespace hostjit::interp
