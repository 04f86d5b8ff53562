#include "ir/operations.hpp"

#include <algorithm>
#include <array>

#include "ir/rules.hpp"

namespace hostjit::ir {
namespace {

constexpr int many = OperationInfo::any_number;
constexpr bool required = true;

constexpr Traits fixed{};  // it stays where and as often as it is written
constexpr Traits pure{.is_pure = true};
constexpr Traits collective{.computes = true};
constexpr Traits routine{.computes = true, .is_pure = true};
constexpr Traits kernel{.computes = true, .is_pure = true, .is_fusable = true};

constexpr Traits with(Traits traits, bool Traits::* trait) {
  traits.*trait = true;
  return traits;
}
constexpr Traits indexing(Traits traits) { return with(traits, &Traits::checks_indices); }
constexpr Traits expensive = with(kernel, &Traits::is_expensive);
constexpr Traits dividing = with(expensive, &Traits::checks_divisors);

OperationInfo elementwise(Opcode opcode, std::string_view name, int operands, Promotion promotion,
                          Traits traits = kernel) {
  return {opcode, name,     Category::elementwise, traits, operands, operands, rules::elementwise,
          {},     promotion};
}

std::vector<OperationInfo> make_table() {
  using enum Promotion;
  using C = Category;
  using K = AttributeKind;
  using O = Opcode;
  const AttributeSpec dim{"dim", K::integer};
  const AttributeSpec needed_dim{"dim", K::integer, required};
  const AttributeSpec dims{"dims", K::integers};
  const AttributeSpec keepdim{"keepdim", K::boolean};
  const AttributeSpec shape{"shape", K::sizes, required};
  const AttributeSpec index{"index", K::size, required};
  const AttributeSpec order{"order", K::integers};
  const AttributeSpec window{"window", K::sizes, required};
  const AttributeSpec strides{"strides", K::sizes};
  const AttributeSpec dilations{"dilations", K::sizes};
  const AttributeSpec before{"before", K::sizes};
  const AttributeSpec after{"after", K::sizes};
  const AttributeSpec groups{"groups", K::size};
  const AttributeSpec transposed{"transposed", K::boolean};
  const AttributeSpec accumulate{"accumulate", K::boolean};
  const AttributeSpec reduce{"op", K::text};
  const AttributeSpec part{"size", K::size};
  const AttributeSpec phase{"phase", K::text};
  const AttributeSpec method{"method", K::text};
  const AttributeSpec format{"format", K::text, required};
  const AttributeSpec weight{"weight", K::text};
  const AttributeSpec group{"group", K::integer};
  return {
      elementwise(O::add, "add", 2, same),
      elementwise(O::sub, "sub", 2, numeric),
      elementwise(O::mul, "mul", 2, same),
      elementwise(O::div, "div", 2, floating, expensive),
      elementwise(O::floordiv, "floordiv", 2, numeric, dividing),
      elementwise(O::rem, "rem", 2, numeric, dividing),
      elementwise(O::pow, "pow", 2, numeric, expensive),
      elementwise(O::neg, "neg", 1, numeric),
      elementwise(O::abs, "abs", 1, same),
      elementwise(O::exp, "exp", 1, floating, expensive),
      elementwise(O::log, "log", 1, floating, expensive),
      elementwise(O::sqrt, "sqrt", 1, floating, expensive),
      elementwise(O::rsqrt, "rsqrt", 1, floating, expensive),
      elementwise(O::tanh, "tanh", 1, floating, expensive),
      elementwise(O::erf, "erf", 1, floating, expensive),
      elementwise(O::sigmoid, "sigmoid", 1, floating, expensive),
      elementwise(O::relu, "relu", 1, numeric),
      {O::gelu,
       "gelu",
       C::elementwise,
       expensive,
       1,
       1,
       rules::gelu,
       {{"approximate", K::text}},
       floating},
      elementwise(O::sin, "sin", 1, floating, expensive),
      elementwise(O::cos, "cos", 1, floating, expensive),
      elementwise(O::maximum, "maximum", 2, same),
      elementwise(O::minimum, "minimum", 2, same),
      elementwise(O::eq, "eq", 2, comparison),
      elementwise(O::ne, "ne", 2, comparison),
      elementwise(O::lt, "lt", 2, comparison),
      elementwise(O::le, "le", 2, comparison),
      elementwise(O::gt, "gt", 2, comparison),
      elementwise(O::ge, "ge", 2, comparison),
      elementwise(O::and_, "and", 2, bitwise),
      elementwise(O::or_, "or", 2, bitwise),
      elementwise(O::not_, "not", 1, bitwise),
      {O::where, "where", C::elementwise, kernel, 3, 3, rules::where},
      {O::cast, "cast", C::elementwise, kernel, 1, 1, rules::cast, {{"dtype", K::dtype, required}}},
      {O::copy, "copy", C::elementwise, kernel, 1, 1, rules::copy},
      elementwise(O::floor, "floor", 1, numeric),
      elementwise(O::ceil, "ceil", 1, numeric),
      elementwise(O::round, "round", 1, numeric),
      elementwise(O::trunc, "trunc", 1, numeric),
      elementwise(O::fmod, "fmod", 2, numeric, dividing),
      elementwise(O::atan2, "atan2", 2, floating, expensive),
      elementwise(O::copysign, "copysign", 2, floating),
      elementwise(O::log1p, "log1p", 1, floating, expensive),
      elementwise(O::expm1, "expm1", 1, floating, expensive),
      elementwise(O::xor_, "xor", 2, bitwise),
      {O::shift_left, "shift_left", C::elementwise, kernel, 2, 2, rules::shift},
      {O::shift_right, "shift_right", C::elementwise, kernel, 2, 2, rules::shift},
      {O::random_bits, "random_bits", C::elementwise, expensive, 2, 2, rules::random_bits},

      {O::sum, "sum", C::reduction, kernel, 1, 1, rules::reduction, {dims, keepdim}},
      {O::mean, "mean", C::reduction, kernel, 1, 1, rules::reduction, {dims, keepdim}},
      {O::prod, "prod", C::reduction, kernel, 1, 1, rules::reduction, {dims, keepdim}},
      {O::amax, "amax", C::reduction, kernel, 1, 1, rules::reduction, {dims, keepdim}},
      {O::amin, "amin", C::reduction, kernel, 1, 1, rules::reduction, {dims, keepdim}},
      {O::argmax, "argmax", C::reduction, kernel, 1, 1, rules::reduction, {dim, keepdim}},
      {O::softmax, "softmax", C::row, kernel, 1, 1, rules::row, {needed_dim}},
      {O::cumsum, "cumsum", C::row, kernel, 1, 1, rules::row, {needed_dim}},
      {O::layer_norm,
       "layer_norm",
       C::row,
       kernel,
       1,
       3,
       rules::layer_norm,
       {dims, {"eps", K::real}}},

      {O::matmul, "matmul", C::matrix, kernel, 2, 2, rules::matmul, {method}},
      {O::linear,
       "linear",
       C::matrix,
       kernel,
       2,
       3,
       rules::linear,
       {{"flatten", K::boolean}, method}},
      {O::quantized_linear,
       "quantized_linear",
       C::matrix,
       kernel,
       2,
       2,
       rules::quantized_linear,
       {format, group, shape, weight}},
      {O::quantize,
       "quantize",
       C::creation,
       routine,
       1,
       1,
       rules::quantize,
       {format, group, {"size", K::integer, required}}},
      {O::quantized_lookup,
       "quantized_lookup",
       C::creation,
       indexing(routine),
       2,
       2,
       rules::quantized_lookup,
       {format, group, shape, weight, {"wraps", K::boolean}}},

      {O::convolution,
       "convolution",
       C::window,
       kernel,
       2,
       3,
       rules::convolution,
       {strides, dilations, before, after, groups, transposed, method}},
      {O::quantized_convolution,
       "quantized_convolution",
       C::window,
       kernel,
       2,
       2,
       rules::quantized_convolution,
       {format, group, shape, weight, window, strides, dilations, before, after}},
      {O::convolution_gradient,
       "convolution_gradient",
       C::window,
       routine,
       2,
       2,
       rules::convolution_gradient,
       {window, strides, dilations, before, after, groups}},
      {O::pool,
       "pool",
       C::window,
       kernel,
       1,
       1,
       rules::pool,
       {{"reduce", K::text, required},
        window,
        strides,
        dilations,
        before,
        after,
        transposed,
        method}},
      {O::pack_filters,
       "pack_filters",
       C::creation,
       routine,
       1,
       1,
       rules::pack_filters,
       {strides, dilations, groups, transposed, method}},

      {O::reshape, "reshape", C::view, pure, 1, 1, rules::reshape, {shape}},
      {O::view, "view", C::view, pure, 1, 1, rules::reshape, {shape}},
      {O::permute,
       "permute",
       C::view,
       pure,
       1,
       1,
       rules::permute,
       {{"dims", K::integers, required}}},
      {O::slice,
       "slice",
       C::view,
       pure,
       1,
       1,
       rules::slice,
       {dim, {"start", K::size}, {"stop", K::size}, {"step", K::size}}},
      {O::pack, "pack", C::view, pure, 1, 1, rules::pack, {needed_dim}},
      {O::select, "select", C::view, pure, 1, 1, rules::select, {needed_dim, index}},
      {O::expand, "expand", C::view, pure, 1, 1, rules::expand, {shape}},
      {O::shard,
       "shard",
       C::view,
       pure,
       1,
       1,
       rules::shard,
       {needed_dim, index, {"count", K::size, required}}},
      {O::unfold,
       "unfold",
       C::view,
       pure,
       1,
       1,
       rules::unfold,
       {needed_dim, {"size", K::size, required}, {"step", K::size}, {"dilation", K::size}}},

      {O::full, "full", C::creation, kernel, 1, 1, rules::full},
      {O::arange, "arange", C::creation, kernel, 1, 1, rules::arange},
      {O::concat, "concat", C::creation, routine, 1, many, rules::concat, {dim}},
      {O::attention,
       "attention",
       C::creation,
       routine,
       3,
       4,
       rules::attention,
       {{"scale", K::real}, {"causal", K::boolean}}},
      {O::index_select,
       "index_select",
       C::creation,
       indexing(kernel),
       2,
       2,
       rules::index_select,
       {dim}},
      {O::index, "index", C::creation, indexing(kernel), 2, many, rules::index},
      {O::index_put,
       "index_put",
       C::creation,
       indexing(routine),
       3,
       many,
       rules::index_put,
       {accumulate}},
      {O::argsort,
       "argsort",
       C::creation,
       routine,
       1,
       1,
       rules::argsort,
       {dim, {"descending", K::boolean}, {"count", K::size}}},

      {O::lu, "lu", C::creation, routine, 1, 1, rules::factorization},
      {O::cholesky, "cholesky", C::creation, routine, 1, 1, rules::factorization},
      {O::solve_triangular,
       "solve_triangular",
       C::creation,
       routine,
       2,
       2,
       rules::solve_triangular,
       {{"upper", K::boolean}, {"unit", K::boolean}}},

      {O::all_reduce,
       "all_reduce",
       C::creation,
       collective,
       1,
       1,
       rules::collective,
       {reduce, phase}},
      {O::all_gather,
       "all_gather",
       C::creation,
       collective,
       1,
       1,
       rules::collective,
       {dim, part, phase}},
      {O::reduce_scatter,
       "reduce_scatter",
       C::creation,
       collective,
       1,
       1,
       rules::collective,
       {dim, part, reduce, phase}},
      {O::broadcast,
       "broadcast",
       C::creation,
       collective,
       1,
       1,
       rules::collective,
       {{"root", K::size}, phase}},
      {O::rank, "rank", C::query, pure, 0, 0, rules::world},
      {O::world_size, "world_size", C::query, pure, 0, 0, rules::world},

      {O::size, "size", C::query, pure, 1, 1, rules::size, {needed_dim}},
      {O::item, "item", C::query, pure, 1, 1, rules::item},
      {O::load, "load", C::query, pure, 1, many, rules::load},
      {O::viewable, "viewable", C::query, pure, 1, 1, rules::viewable, {shape}},

      {O::constant, "constant", C::memory, pure, 0, 0, rules::constant},
      {O::alloc,
       "alloc",
       C::memory,
       fixed,
       0,
       0,
       rules::alloc,
       {order, {"offset", K::size}, {"copies", K::integer}, {"pooled", K::boolean}}},
      {O::alloca, "alloca", C::memory, fixed, 0, 0, rules::alloc, {order}},
      {O::retain, "retain", C::memory, fixed, 1, 1, rules::retain},
      {O::dealloc, "dealloc", C::effect, fixed, 1, 1, rules::dealloc},
      {O::store, "store", C::effect, fixed, 2, many, rules::store},
      {O::scatter, "scatter", C::effect, indexing(fixed), 3, many, rules::scatter, {accumulate}},
      {O::assert_, "assert", C::effect, fixed, 1, 1, rules::assertion, {{"message", K::text}}},
      {O::call, "call", C::effect, fixed, 0, many, rules::call},
      {O::launch,
       "launch",
       C::effect,
       fixed,
       0,
       many,
       rules::launch,
       {{"grid", K::sizes, required}, {"block", K::sizes, required}, {"shared", K::size}}},

      {O::fused, "fused", C::region, fixed, 0, 0},
      {O::lane0, "lane0", C::region, fixed, 0, 0, nullptr, {{"rows", AttributeKind::boolean}}},
      {O::if_, "if", C::region, fixed, 1, 1},
      {O::for_, "for", C::region, fixed, 3, many, nullptr, {{"streams", K::boolean}}},
      // Only a spelling, of a `for` with `streams`.
      {O::stream_for, "stream_for", C::region, fixed, 3, 3},
      {O::while_, "while", C::region, fixed, 0, many},
      {O::alloca_scope, "alloca_scope", C::region, fixed, 0, 0},
      {O::yield, "yield", C::terminator, fixed, 0, many},
      {O::cond, "cond", C::terminator, fixed, 1, 1},
      {O::return_, "return", C::terminator, fixed, 0, many},
  };
}

}  // namespace

std::span<const OperationInfo> all_operations() {
  // Never destroyed: other threads may still read programs while the process exits.
  static const auto& table = *new std::vector<OperationInfo>(make_table());
  return table;
}

const OperationInfo& info(Opcode opcode) {
  static const auto by_opcode = [] {
    std::array<const OperationInfo*, static_cast<std::size_t>(Opcode::return_) + 1> rows{};
    for (const OperationInfo& row : all_operations()) {
      rows[static_cast<std::size_t>(row.opcode)] = &row;
    }
    return rows;
  }();
  return *by_opcode[static_cast<std::size_t>(opcode)];
}

std::optional<Opcode> opcode_named(std::string_view name) {
  const auto found = std::ranges::find(all_operations(), name, &OperationInfo::name);
  return found != all_operations().end() ? std::optional(found->opcode) : std::nullopt;
}

}  // namespace hostjit::ir
