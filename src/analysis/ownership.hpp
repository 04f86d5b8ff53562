// The proof that memory is managed rightly. It shares no logic with the pass that inserts deallocs.
#pragma once

#include <cstdint>

#include "ir/function.hpp"

namespace hostjit::analysis {

enum class Deallocs : std::uint8_t {
  as_written,  // a buffer with no `dealloc` at all is left to the compiler
  complete,    // every reference must end exactly once on every path
};

// Throws a `ProgramError` at the first leak, double free, use after free, free of something that is
// not the program's to free, write to something read-only, or `alloca` that escapes.
void verify_ownership(const ir::Function& function, Deallocs deallocs);

}  // namespace hostjit::analysis
