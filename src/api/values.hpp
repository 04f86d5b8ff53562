// Between public `Value`s and the values of a program's function.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/program_access.hpp"
#include "hostjit/builder.hpp"
#include "ir/function.hpp"

namespace hostjit {

struct ValueAccess {
  static Value make(std::uint64_t program, std::uint64_t serial) { return {program, serial}; }
  // Refuses a value of any program but `identity`, in the name of `function`.
  static std::uint64_t serial(Value value, std::uint64_t identity, const ir::Function& function);
};

std::uint64_t serial_of(const ProgramBody& body, const ir::Value& value);

// Refuses a value that is foreign or stale.
const ir::Value& resolve(const Program& program, Value value);
// By id: whether it is one of `values`.
std::vector<bool> marks_of(const Program& program, std::span<const Value> values);

// The symbols in the sizes that the operation spells out.
void for_each_written_symbol(const ir::Function& function, const ir::Operation& operation,
                             const std::function<void(const ir::Symbol&)>& visit);
// The values that the operation names, in sizes too, but not inside its blocks.
void for_each_use(const ir::Function& function, const ir::Operation& operation,
                  const std::function<void(const ir::Value&)>& visit);

}  // namespace hostjit
