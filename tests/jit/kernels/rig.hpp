// Compiles one fusion group with no host code around it, so that tests choose the processor, the
// layout of the memory and the split of the work items.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hostjit/tensor.hpp"

namespace hostjit::testing {

struct Group {
  std::string parameters;  // as in a signature
  std::string body;        // operations, with `;` between them
  std::string results = "%y";
  std::map<std::string, Tensor, std::less<>> weights = {};  // each is a constant of that name
  std::string views = {};  // before the group; they start where their operands do
};

struct Processor {
  std::string triple;  // empty: this machine's
  std::string name;    // empty: this machine's, with all its features
  // Kernels are scheduled for it, and LLVM then fits their code to this machine.
  bool imitated = false;
};

// This machine, and the plainest of its family.
std::vector<Processor> runnable_processors();
// Those with wider vectors or more registers.
std::vector<Processor> imitated_processors();

// The functions that the group's machine code calls but does not define.
std::vector<std::string> outside_symbols(const Group& group, const Processor& processor);

class KernelRig {
 public:
  // Unless `dense`, the strides of all operands and destinations are symbols.
  KernelRig(const Group& group, bool dense, const Processor& processor = {});
  ~KernelRig();

  // The shapes of the parameters, given the values of the size symbols, and their dtypes.
  struct Parameter {
    DType dtype;
    bool is_tensor;
    std::vector<std::int64_t> shape;
  };
  std::vector<Parameter> parameters(const std::map<std::string, std::int64_t>& sizes) const;

  // What the interpreter makes of the operations, unfused. Throws `RunError`.
  std::vector<Datum> interpret(const std::vector<Datum>& arguments) const;

  // `arguments` ends with the destinations. Runs the items in `parts` ranges, last first, and
  // returns their statuses, or-ed together.
  std::int32_t run(const std::vector<Datum>& arguments, std::int64_t parts = 1) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hostjit::testing
