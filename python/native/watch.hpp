// What happens on Python's side while a call runs: the GIL, Ctrl-C, and cancel scopes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "argument.hpp"
#include "hostjit/executable.hpp"

namespace hostjit::python {

// Runs one function's calls. Giving up the GIL is cheap, but getting it back can take another
// thread's whole time slice, so calls that have proved tiny keep it. Used only with the GIL held.
class CallWatch {
 public:
  // With `may_block`, the GIL is always released.
  CallWatch(bool may_block, bool gives_torch) : may_block_(may_block), gives_torch_(gives_torch) {}

  std::vector<Datum> call(const Executable& executable, std::span<const Datum> arguments,
                          Stream stream);

 private:
  void learn(std::int64_t weight, bool was_tiny);

  bool may_block_;
  bool gives_torch_;
  // Calls whose arguments weigh no more than this are expected to be tiny.
  std::int64_t tiny_weight_ = -1;
  std::uint32_t calls_ = 0;
  int surprises_ = 0;  // calls in a row that were expected to be tiny, and were not
};

// The class `CancelScope`.
void define_cancel_scope(nb::module_& module);

}  // namespace hostjit::python
