// The iterations of a `stream_for` as tasks, each lane with a frame and memory of its own.
#pragma once

#include <cstdint>
#include <functional>

#include "interp/frame.hpp"
#include "interp/memory.hpp"
#include "runtime/overlap.hpp"

namespace hostjit::interp {

struct Trip {
  std::uint64_t number;
  runtime::Overlap& overlap;
  const Settings& settings;
  Memory& memory;
  Frame& frame;
};

// Throws what the earliest failing trip did.
void run_in_lanes(const Settings& settings, Memory& memory, const Frame& frame, std::uint64_t trips,
                  const std::function<void(const Trip&)>& body);

}  // namespace hostjit::interp
