// The one table of operations. The parser, the printer, the builder and the analyses read it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace hostjit::ir {

enum class Opcode : std::uint8_t {
  // clang-format off
  add, sub, mul, div, floordiv, rem, pow, neg, abs, exp, log, sqrt, rsqrt, tanh, erf, sigmoid, relu,
  gelu, sin, cos, maximum, minimum, eq, ne, lt, le, gt, ge, and_, or_, not_, where, cast, copy,
  floor, ceil, round, trunc, fmod, atan2, copysign, log1p, expm1, xor_, shift_left, shift_right,
  random_bits,
  sum, mean, prod, amax, amin, argmax, softmax, cumsum, layer_norm,
  matmul, linear, quantized_linear, quantize, quantized_lookup,
  convolution, quantized_convolution, convolution_gradient, pool, pack_filters,
  reshape, view, permute, slice, select, expand, shard, unfold, pack,
  full, arange, concat, index_select, index, index_put, argsort, attention,
  lu, cholesky, solve_triangular,
  all_reduce, all_gather, reduce_scatter, broadcast, rank, world_size,
  size, item, load, viewable,
  constant, alloc, alloca, retain, dealloc, store, scatter, assert_, call, launch,
  fused, lane0, if_, for_, while_, stream_for, alloca_scope,
  yield, cond, return_,
  // clang-format on
};

enum class Category : std::uint8_t {
  elementwise,  // broadcasts its operands; on scalars alone it gives a scalar
  reduction,    // removes dimensions, or with `keepdim` makes them 1
  row,          // works along some dimensions and keeps the shape
  matrix,
  window,      // slides over an image
  creation,    // makes a new tensor in another way
  view,        // the result aliases operand 0 (`reshape`: unless strides force a copy)
  query,       // gives a scalar
  memory,      // makes, shares or ends storage without computing anything
  effect,      // has no result, and is never dropped
  region,      // holds blocks
  terminator,  // ends a block
};

// What passes may assume of an operation. Each row of the table states its own.
struct Traits {
  bool computes = false;    // it makes a new tensor, and so takes `out=`
  bool is_pure = false;     // its result is a function of its operands, so it may move or be shared
  bool is_fusable = false;  // a kernel can compute it
  bool checks_indices = false;   // a bad one makes it fail
  bool checks_divisors = false;  // of integers, a zero makes it fail
  bool is_expensive = false;     // it costs many instructions an element, so fusion does it once
};

// How an element-wise operation gets from its operands' promoted dtype to its own.
enum class Promotion : std::uint8_t {
  same,        // computes in the promoted dtype, and gives it
  numeric,     // as `same`, but refuses bool
  bitwise,     // as `same`, but refuses floats
  floating,    // integers and bools become f32, or f64 if all operands are scalars
  comparison,  // computes in the promoted dtype, and gives bool
};

enum class AttributeKind : std::uint8_t {
  integer,
  integers,
  size,
  sizes,
  boolean,
  real,
  dtype,
  text
};

struct AttributeSpec {
  std::string_view name;
  AttributeKind kind;
  bool required = false;
};

class Inference;

struct OperationInfo {
  static constexpr int any_number = 1 << 20;

  Opcode opcode;
  std::string_view name;
  Category category;
  Traits traits;
  int min_operands;
  int max_operands;
  // The shape rule. Null for operations with regions and for terminators, which the builder knows.
  void (*infer)(Inference&) = nullptr;
  std::vector<AttributeSpec> attributes = {};
  Promotion promotion = Promotion::same;

  bool computes() const { return traits.computes; }
};

std::span<const OperationInfo> all_operations();
const OperationInfo& info(Opcode opcode);
constexpr bool is_lapack(Opcode opcode) {
  return opcode == Opcode::lu || opcode == Opcode::cholesky || opcode == Opcode::solve_triangular;
}
std::optional<Opcode> opcode_named(std::string_view name);

}  // namespace hostjit::ir
