// The kernel IR: what a fusion group computes for one point of its iteration space, as a flat list
// of nodes. It names no target; a schedule decides how the space is walked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/element.hpp"
#include "base/quantized.hpp"
#include "ir/function.hpp"

namespace hostjit::kernel {

using Axis = std::size_t;
using AxisSet = std::uint64_t;
constexpr AxisSet only(Axis axis) { return AxisSet{1} << axis; }
constexpr bool contains(AxisSet axes, Axis axis) { return (axes & only(axis)) != 0; }

using NodeId = std::size_t;

// One word that the host passes: a tensor's data pointer or a scalar, or a size.
using Argument = std::variant<const ir::Value*, ir::Size>;

// A linear function of the axes' indices and, given a tensor, the element at that offset.
struct Access {
  const ir::Value* tensor = nullptr;
  AxisSet axes = 0;
  std::vector<ir::Size> strides;  // for every axis; zero for those not in `axes`
};

// A dimension that a load or a store addresses by an index that it has to check.
struct Lookup {
  ir::Size bound;
  ir::Size stride;
  bool wraps;  // a negative index counts from the end
  // Unless zero, the table is packed: the index picks a column of a panel that is this wide.
  std::int64_t panel_width = 0;
};

enum class Reduction : std::uint8_t {
  sum,
  max,
  min,
  max_of_numbers,  // passes over NaN, which is cheaper
  argmax,          // of operand 0; gives operand 1 there, the least among equals
  prod,            // of `f64` or `i64`
};

// 16-bit floats are only loaded, cast, selected and stored: arithmetic on them is spelled out in
// f32.
struct Node {
  enum class Kind : std::uint8_t {
    constant,  // `constant`
    scalar,    // the word `argument`
    position,  // the offset of `access`
    load,      // from `access`, displaced by one operand for each of `lookups`
    matmul,    // an element of `Kernel::matmul`
    cast,
    element,  // `opcode`, on operands that need no promotion
    reduce,   // `reduction`, over all reduced axes
    scan,     // the running sum along the one reduced axis
  };

  Kind kind = Kind::constant;
  DType dtype = DType::f32;
  std::vector<NodeId> operands = {};  // earlier nodes
  AxisSet axes = 0;                   // those along which it may vary
  ir::Opcode opcode = ir::Opcode::copy;
  bool variant = false;  // of `gelu`, the tanh form; of `exp`, for operands that are not positive
  Reduction reduction = Reduction::sum;
  Number constant = {};
  Argument argument = {};
  Access access = {};
  std::vector<Lookup> lookups = {};
};

// A store with lookups is a `scatter`. It is its kernel's only one, and all axes are kept. It
// happens at every point, also along the axes that `access` lacks, and points may meet at one
// element.
struct Store {
  NodeId value;
  Access access;
  std::vector<NodeId> indices = {};  // an `i64` for each of `lookups`, which displace `access`
  std::vector<Lookup> lookups = {};
  bool accumulates = false;  // adds to the element: 16-bit floats in f32, and `bool` as an or
};

// The sums of `a` times `b`. The columns are the last axis, along which `a` does not vary; rows and
// batches are the others.
struct Matmul {
  NodeId node;
  Access a;
  Access b;
  ir::Size terms = {};
  ir::Size a_term_stride = {};
  ir::Size b_term_stride = {};
  std::string method = {};
  std::optional<Quantized> quantized = {};  // then both are bytes
  // If it is a convolution or a pooling, `a` and `b` tell only which axes are the pixels' and the
  // channels'.
  const ir::Operation* window = nullptr;
};

struct Kernel {
  // The kept axes, of which there is at least one, then the reduced axes. Each kind is listed from
  // outermost to innermost.
  std::vector<ir::Size> extents;
  std::size_t kept_count = 0;
  std::vector<Node> nodes;
  std::vector<Store> stores;
  std::optional<Matmul> matmul;
  // Whether memory seems to run along the last reduced axis, rather than the last kept one.
  bool rows_are_contiguous = false;
  // Whether an operand seems to run along the last axis but one, across the destination.
  bool transposes = false;

  AxisSet all_axes() const { return only(extents.size()) - 1; }
  AxisSet kept_axes() const { return only(kept_count) - 1; }
  AxisSet reduced_axes() const { return all_axes() & ~kept_axes(); }
  // Those along which the index of a store varies.
  AxisSet scattered_axes() const;
  // Whether the node checks an index or a divisor.
  bool may_fail(const Node& node) const;
  bool may_fail() const;
};

// The kernel of an operation that has destinations, and is `fused` or a lone kernel operation;
// or that of a `scatter`.
Kernel lower(const ir::Function& function, const ir::Operation& operation);

}  // namespace hostjit::kernel
