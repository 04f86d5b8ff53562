// The ways to multiply matrices, and the rule that chooses one. The compiler asks it where it knows
// the sizes, and each call asks where it does not.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/cpu/isa.hpp"

namespace hostjit::runtime::matmul {

enum class Method : std::uint8_t {
  by_size,  // chosen when it runs
  tiles,    // register tiles read b where it lies, packed or not
  bands,    // the same, for a few rows: b is walked once, a few of its rows at a time
  panels,   // the same, with b packed on the way
  dots,     // each element is a dot product of two runs of memory
  blas,
};

std::string_view name_of(Method method);
// `by_size` if there is none.
Method method_named(std::string_view name);

// Of c[rows, columns] = a[rows, terms] b[terms, columns].
struct Shape {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t terms;
  // Which of them lie along memory.
  bool a_terms_adjoin;
  bool b_terms_adjoin;
  bool b_columns_adjoin;
  bool b_is_narrow;  // it has 16 bits
};

Method choose(const Shape& shape, Isa isa);
// Whether the method can do it at all.
bool is_able(Method method, const Shape& shape);

}  // namespace hostjit::runtime::matmul
