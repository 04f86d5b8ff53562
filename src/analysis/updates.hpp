// An *update* is a `copy` that is then written to. This finds those that can write the memory that
// they were copied from, with no difference that the program could see.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/function.hpp"

namespace hostjit::analysis {

// The updates in one answer can all be done in place at once. The function must leave its buffers
// to the compiler: it has no `dealloc` and no `retain`.
struct InPlaceUpdates {
  // A carried tensor that each iteration replaces by an update of itself.
  struct Carried {
    const ir::Operation* loop;
    std::size_t position;
    // Whether the program could tell that a loop of no trips gives its initial value itself.
    bool shows_initial;
  };

  std::vector<const ir::Operation*> copies;       // each can give its operand as its result
  std::vector<const ir::Operation*> store_backs;  // these then do nothing
  std::vector<Carried> carried;                   // each then needs one buffer of its own
};

// Those of a temporary that nothing reads once the update is written.
InPlaceUpdates updates_of_dead_buffers(const ir::Function& function);
// Those that are copied back to where they came from.
InPlaceUpdates updates_stored_back(const ir::Function& function);
InPlaceUpdates updates_of_carried(const ir::Function& function);

}  // namespace hostjit::analysis
