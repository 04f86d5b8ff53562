// How long the memory of each `alloc` must last, following it through views, branches and loops.
#pragma once

#include <optional>

#include "analysis/aliases.hpp"
#include "analysis/offsets.hpp"
#include "ir/function.hpp"

namespace hostjit::analysis {

// Time counts operations, by id.
struct BufferLife {
  Lifetime held;    // from the `alloc` to the last mention of any alias, deallocs included
  Lifetime needed;  // from the first access to its elements to the last
  // How many runs of the `alloc` can be live together: more than one if a loop carries it.
  int copies = 1;
  // How many branches and loops it may enter and come out of. Any of them may free it instead.
  int regions_passed = 0;
  bool carried = false;   // some loop carries it
  bool returned = false;  // it may be a result
};

// None if only a run can tell: a loop may keep it for many iterations, or it flows to very many
// places.
std::optional<BufferLife> life_of(const ir::Operation& alloc, const Aliases& aliases);

// The bytes that one copy of a buffer takes in the arena.
ir::Size arena_bytes(const ir::Type& type);

}  // namespace hostjit::analysis
