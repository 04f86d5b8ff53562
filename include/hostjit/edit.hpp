// Reading and editing a program. An edit takes time in proportion to the whole program, and checks
// and infers it anew. Every fault is a `ProgramError`; after any exception the program is as it
// was.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "hostjit/builder.hpp"
#include "hostjit/export.hpp"
#include "hostjit/program.hpp"

namespace hostjit {

struct Statement {
  std::string operation;  // as in IR text: "matmul", "for", "yield", "return"
  std::string text;       // its line; empty for constants, terminators and operations with blocks
  std::vector<Value> operands;  // `out=` comes last; literals are left out
  std::vector<Value> results;
  std::vector<Value> arguments;  // of its blocks
  int depth = 0;                 // how many blocks lie around it, the function's body aside
};

// In the order of the text, so the last is the `return`.
HOSTJIT_API std::vector<Statement> statements(const Program& program);
// The first of that name, with or without its `%`.
HOSTJIT_API Value value_named(const Program& program, std::string_view name);
// As in IR text: "%y", "f32[B, 64]".
HOSTJIT_API std::string name_of(const Program& program, Value value);
HOSTJIT_API std::string type_of(const Program& program, Value value);

// A copy, with an entry in `new_values` from each value of `program` to that of the copy.
HOSTJIT_API Program copy_of(const Program& program, std::map<Value, Value>& new_values);

// `extend` gets the results, may add operations before the `return`, and gives the new results.
HOSTJIT_API void append(
    Program& program,
    const std::function<Builder::Operands(Builder&, const Builder::Values& results)>& extend);

// Right after the definition of each value, `make` may add operations, and gives what takes the
// value's place from there on. That must have the same rank.
HOSTJIT_API void replace(Program& program, const Builder::Values& values,
                         const std::function<Operand(Builder&, Value value)>& make);

// Removes the operations that make these values, which nothing else may still use.
HOSTJIT_API void erase(Program& program, const Builder::Values& values);

// A new program of just the operations that compute `outputs` from `inputs`, its parameters. All
// must lie outside blocks, and no tensor between them may be written or freed anywhere.
HOSTJIT_API Program segment(const Program& program, const Builder::Values& inputs,
                            const Builder::Values& outputs);

// Unless committed, puts the program back as it was, name counter included. Guards may nest.
// `Value`s from before stay good, unless the program was assigned, swapped or moved from meanwhile.
class HOSTJIT_API Rollback {
 public:
  explicit Rollback(Program& program) noexcept;
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;
  ~Rollback();

  void commit() noexcept;

 private:
  Program* program_;
  Program before_;
  std::uint64_t identity_;
};

}  // namespace hostjit
