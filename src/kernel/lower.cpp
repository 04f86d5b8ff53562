// Expands the operations of a group into the nodes of a kernel.
#include <algorithm>
#include <bit>
#include <limits>

#include "analysis/domain.hpp"
#include "base/panels.hpp"
#include "ir/quantized.hpp"
#include "kernel/axes.hpp"
#include "kernel/kernel.hpp"

namespace hostjit::kernel {
namespace {

using analysis::AxisMap;
using analysis::no_axis;
using ir::Opcode;
using ir::Operation;
using ir::Size;
using Kind = Node::Kind;

constexpr double default_epsilon = 1e-5;

class Lowering {
 public:
  Lowering(const Operation& group, const analysis::Domain& domain)
      : group_(group), domain_(domain) {}

  Kernel run() && {
    if (group_.opcode != Opcode::fused) {
      const Operation* const lone = &group_;
      number_axes(std::span(&lone, 1));
      group_.opcode == Opcode::scatter ? scatter(group_)
                                       : store(*group_.outs.front(), expand(group_), group_);
      return std::move(kernel_);
    }
    const ir::Block& body = *group_.blocks.front();
    const auto members = std::span(body.operations).first(body.operations.size() - 1);
    number_axes(members);
    for (const Operation* member : members) {
      results_.push_back(expand(*member));
    }
    for (std::size_t position = 0; position < group_.outs.size(); ++position) {
      const Operation& producer = *body.terminator().operands[position]->producer;
      store(*group_.outs[position], result_of(producer), producer);
    }
    return std::move(kernel_);
  }

 private:
  // The axis of a matmul's columns. One column would leave its tiles and its epilogue's vectors
  // nearly empty, so the operands change places, and the rows are the columns.
  int column_axis(const Operation& matmul) const {
    if (matmul.category() == ir::Category::window) {
      return domain_.result_map(matmul).back();
    }
    const ir::Type& right = matmul.operands[1]->type;
    const int column = right.rank() > 1 ? domain_.result_map(matmul).back() : no_axis;
    const AxisMap& left = domain_.operand_map(matmul, 0);
    const bool can_turn = left.size() > 1 && right.dtype == matmul.made_type().dtype &&
                          !matmul.operands[1]->is(Opcode::pack);
    return column == no_axis && can_turn ? left[left.size() - 2] : column;
  }

  // Axes of extent 1 stand in for a kept axis, or a matmul's columns, that the group lacks.
  void number_axes(std::span<const Operation* const> members) {
    const std::vector<int>& reduced = domain_.reduced_axes();
    axis_of_.resize(domain_.extents().size());
    const auto append = [&](int axis) {
      if (axis != no_axis) {
        axis_of_[static_cast<std::size_t>(axis)] = kernel_.extents.size();
      }
      kernel_.extents.push_back(
          axis == no_axis ? Size(1) : domain_.extents()[static_cast<std::size_t>(axis)]);
    };
    const auto matmul = std::ranges::find_if(members, [](const Operation* member) {
      return member->category() == ir::Category::matrix ||
             member->category() == ir::Category::window;
    });
    const int column = matmul == members.end() ? no_axis : column_axis(**matmul);
    for (int axis = 0; axis < static_cast<int>(axis_of_.size()); ++axis) {
      if (axis != column && std::ranges::find(reduced, axis) == reduced.end()) {
        append(axis);
      }
    }
    if (kernel_.extents.empty() || matmul != members.end()) {
      append(column);
    }
    kernel_.kept_count = kernel_.extents.size();
    std::ranges::for_each(reduced, append);
    kernel_.nodes.reserve(4 * members.size());
  }

  NodeId expand(const Operation& member) {
    return cast(expand_unrounded(member), member.made_type().dtype);
  }

  NodeId expand_unrounded(const Operation& member) {
    switch (member.opcode) {
      case Opcode::copy:
      case Opcode::cast:
      case Opcode::full:
        return operand(member, 0);
      case Opcode::arange:
        return position(access(nullptr, domain_.result_map(member), std::array{Size(1)}));
      case Opcode::where:
        return element(Opcode::where,
                       {operand(member, 0), cast(operand(member, 1), member.operand_dtype),
                        cast(operand(member, 2), member.operand_dtype)});
      case Opcode::sum:
        return reduce(Reduction::sum, {summand(member)});
      case Opcode::mean:
        return mean(summand(member));
      case Opcode::prod:
        return reduce(Reduction::prod, {widest(operand(member, 0))});
      case Opcode::amax:
        return reduce(Reduction::max, {widened(member, 0)});
      case Opcode::amin:
        return reduce(Reduction::min, {widened(member, 0)});
      case Opcode::argmax:
        return reduce(Reduction::argmax, {widened(member, 0), position_in_row()});
      case Opcode::softmax:
        return softmax(widened(member, 0));
      case Opcode::layer_norm:
        return layer_norm(member);
      case Opcode::cumsum:
        return running_sum(widest(operand(member, 0)));
      case Opcode::index_select:
      case Opcode::index:
        return gather(member);
      case Opcode::matmul:
      case Opcode::linear:
      case Opcode::quantized_linear:
        return matmul(member);
      case Opcode::convolution:
      case Opcode::quantized_convolution:
      case Opcode::pool:
        return window(member);
      default:
        return elementwise(member);
    }
  }

  NodeId elementwise(const Operation& member) {
    const Opcode opcode = member.opcode;
    const DType dtype = ir::arithmetic_dtype(member.operand_dtype);
    const bool keeps_scalars =
        opcode == Opcode::mul || opcode == Opcode::div || opcode == Opcode::pow;
    std::vector<NodeId> operands;
    for (std::size_t index = 0; index < member.operands.size(); ++index) {
      if (opcode == Opcode::pow && index == 1) {
        if (const auto power = simple_power(operands.front(), *member.operands[1])) {
          return *power;
        }
      }
      const bool rounds = member.operands[index]->is_tensor() || !keeps_scalars;
      const NodeId given = operand(member, index);
      operands.push_back(cast(rounds ? cast(given, member.operand_dtype) : given, dtype));
    }
    const NodeId result = element(opcode, std::move(operands));
    Node& node = kernel_.nodes[result];
    node.variant = opcode == Opcode::gelu && member.get<std::string>("approximate") == "tanh";
    if (kernel_.may_fail(node)) {
      // So that it is not checked outside a loop that turns out to be empty.
      node.axes |= axes_of(domain_.result_map(member));
    }
    return result;
  }

  // The exponents that need no call to `pow`.
  std::optional<NodeId> simple_power(NodeId base, const ir::Value& exponent) {
    const std::optional<double> power = literal(exponent);
    if (power == 1) {
      return base;
    }
    if (power == 2) {
      return element(Opcode::mul, {base, base});
    }
    if (power == 3) {
      return element(Opcode::mul, {element(Opcode::mul, {base, base}), base});
    }
    if (!is_float(dtype_of(base))) {
      return std::nullopt;
    }
    if (power == 0.5 || power == -0.5) {
      // Unlike a root, a power takes -0 and -infinity as positive.
      const NodeId least = constant(-std::numeric_limits<double>::infinity(), dtype_of(base));
      const NodeId radicand =
          element(Opcode::where, {element(Opcode::eq, {base, least}), element(Opcode::neg, {least}),
                                  element(Opcode::add, {base, constant(0.0, dtype_of(base))})});
      return element(power == 0.5 ? Opcode::sqrt : Opcode::rsqrt, {radicand});
    }
    if (power == -1 || power == -2) {
      const NodeId inverse = reciprocal(base);
      return power == -1 ? inverse : element(Opcode::mul, {inverse, inverse});
    }
    return std::nullopt;
  }

  static std::optional<double> literal(const ir::Value& value) {
    if (!value.immediate) {
      return std::nullopt;
    }
    if (const double* real = std::get_if<double>(&*value.immediate)) {
      return *real;
    }
    const Size* size = std::get_if<Size>(&*value.immediate);
    const auto integer = size != nullptr ? size->constant() : std::nullopt;
    return integer ? std::optional(static_cast<double>(*integer)) : std::nullopt;
  }

  NodeId summand(const Operation& member) {
    return cast(operand(member, 0), ir::arithmetic_dtype(member.made_type().dtype));
  }

  NodeId mean(NodeId value) {
    const Size count = ir::product(std::span(kernel_.extents).subspan(kernel_.kept_count));
    return element(Opcode::div,
                   {reduce(Reduction::sum, {value}), cast(size(count), dtype_of(value))});
  }

  // A NaN reaches every result through the sum, so the maximum need not carry it.
  NodeId softmax(NodeId value) {
    const NodeId greatest = reduce(Reduction::max_of_numbers, {value});
    const NodeId weight = element(Opcode::exp, {element(Opcode::sub, {value, greatest})});
    kernel_.nodes[weight].variant = true;
    return element(Opcode::mul, {weight, reciprocal(reduce(Reduction::sum, {weight}))});
  }

  NodeId layer_norm(const Operation& member) {
    const NodeId value = widened(member, 0);
    const NodeId centred = element(Opcode::sub, {value, mean(value)});
    const NodeId variance = mean(element(Opcode::mul, {centred, centred}));
    const NodeId epsilon = constant(member.get<double>("eps", default_epsilon), dtype_of(value));
    const NodeId scale = element(Opcode::rsqrt, {element(Opcode::add, {variance, epsilon})});
    NodeId result = element(Opcode::mul, {centred, scale});
    for (std::size_t index = 1; index < member.operands.size(); ++index) {
      result = element(index == 1 ? Opcode::mul : Opcode::add, {result, widened(member, index)});
    }
    return result;
  }

  NodeId widest(NodeId value) {
    return cast(value, is_float(dtype_of(value)) ? DType::f64 : DType::i64);
  }

  NodeId running_sum(NodeId value) {
    const DType dtype = dtype_of(value);
    if (kernel_.reduced_axes() == 0) {
      return element(Opcode::add, {constant(0.0, dtype), value});
    }
    return add(
        {.kind = Kind::scan, .dtype = dtype, .operands = {value}, .axes = kernel_.all_axes()});
  }

  NodeId position_in_row() {
    Access row{.axes = kernel_.reduced_axes(),
               .strides = std::vector<Size>(kernel_.extents.size())};
    Size stride = 1;
    for (Axis axis = kernel_.extents.size(); axis-- > kernel_.kept_count;) {
      row.strides[axis] = stride;
      stride = stride * kernel_.extents[axis];
    }
    return position(std::move(row));
  }

  NodeId gather(const Operation& member) {
    const ir::Value& table = *member.operands.front();
    const ir::Type& type = table.type;
    Node node{.kind = Kind::load,
              .dtype = type.dtype,
              .axes = axes_of(domain_.result_map(member)),
              .access = access(&table, domain_.operand_map(member, 0), type.strides)};
    const bool selects = member.opcode == Opcode::index_select;
    auto dim = static_cast<std::size_t>(selects && !member.dims.empty() ? member.dims.front() : 0);
    for (std::size_t index = 1; index < member.operands.size(); ++index, ++dim) {
      node.operands.push_back(cast(operand(member, index), DType::i64));
      node.lookups.push_back(type.rank() == 0
                                 ? Lookup{1, 0, !selects}
                                 : Lookup{type.shape[dim], type.strides[dim], !selects});
    }
    if (table.is(Opcode::pack)) {
      node.lookups.front().panel_width = panel_columns(type.dtype);
      for (Size& stride : node.access.strides) {
        stride = stride * panel_columns(type.dtype);
      }
    }
    return add(std::move(node));
  }

  void scatter(const Operation& member) {
    const ir::Value& target = *member.operands.front();
    Store store{.value = operand(member, 1),
                .access = access(&target, domain_.operand_map(member, 0), target.type.strides),
                .accumulates = member.get<bool>("accumulate")};
    for (std::size_t dim = 0; dim + 2 < member.operands.size(); ++dim) {
      store.indices.push_back(cast(operand(member, dim + 2), DType::i64));
      store.lookups.push_back({target.type.shape[dim], target.type.strides[dim], true});
    }
    kernel_.stores.push_back(std::move(store));
  }

  NodeId matmul(const Operation& member) {
    const ir::Value& left = *member.operands[0];
    const ir::Value& right = *member.operands[1];
    const NodeId result =
        add({.kind = Kind::matmul, .dtype = member.made_type().dtype, .axes = kernel_.all_axes()});
    const auto dim = static_cast<std::size_t>(analysis::column_dim(member));
    const std::size_t term_dim = right.type.rank() == 1 ? 0 : dim == 0 ? 1 : dim - 1;
    Matmul& matmul = kernel_.matmul.emplace(
        Matmul{.node = result,
               .a = access(&left, domain_.operand_map(member, 0), left.type.strides),
               .b = access(&right, domain_.operand_map(member, 1), right.type.strides),
               .terms = right.type.shape[term_dim],
               .a_term_stride = left.type.strides.back(),
               .b_term_stride = right.type.strides[term_dim],
               .method = member.get<std::string>("method")});
    if (member.opcode == Opcode::quantized_linear) {
      matmul.terms = matmul.quantized.emplace(ir::layout_of(member)).k;
    } else if (right.is(Opcode::pack)) {
      matmul.b_term_stride = panel_columns(right.type.dtype);
      matmul.b.strides.back() = 1;
    } else if (contains(matmul.a.axes, kernel_.kept_count - 1)) {
      std::swap(matmul.a, matmul.b);
      std::swap(matmul.a_term_stride, matmul.b_term_stride);
    }
    return member.operands.size() > 2 ? element(Opcode::add, {result, operand(member, 2)}) : result;
  }

  NodeId window(const Operation& member) {
    const NodeId result =
        add({.kind = Kind::matmul, .dtype = member.made_type().dtype, .axes = kernel_.all_axes()});
    const AxisSet channels = only(kernel_.kept_count - 1);
    const std::vector<Size> strides(kernel_.extents.size());
    kernel_.matmul = {.node = result,
                      .a = {nullptr, channels - 1, strides},
                      .b = {nullptr, channels, strides},
                      .window = &member};
    return result;
  }

  NodeId widened(const Operation& member, std::size_t index) {
    const NodeId value = operand(member, index);
    return cast(value, ir::arithmetic_dtype(dtype_of(value)));
  }

  NodeId operand(const Operation& member, std::size_t index) {
    const ir::Value& value = *member.operands[index];
    if (value.immediate) {
      // A bound that is known not to be NaN makes it one instruction.
      const bool is_bound = member.opcode == Opcode::maximum || member.opcode == Opcode::minimum;
      if (const double* real = std::get_if<double>(&*value.immediate);
          real != nullptr && is_bound) {
        return constant(*real, DType::f64);
      }
      return immediate(*value.immediate, index == 1 && wants_constant(member.opcode));
    }
    if (!value.is_tensor()) {
      return add({.kind = Kind::scalar, .dtype = value.type.dtype, .argument = &value});
    }
    if (value.producer != nullptr && group_.contains(*value.producer)) {
      return result_of(*value.producer);
    }
    return load(access(&value, domain_.operand_map(member, index), value.type.strides));
  }

  NodeId result_of(const Operation& member) const { return results_[member.id - group_.id - 1]; }

  // A constant divisor needs no check, and no division; a constant shift needs no clamping.
  static bool wants_constant(Opcode opcode) {
    return opcode == Opcode::floordiv || opcode == Opcode::rem || opcode == Opcode::fmod ||
           opcode == Opcode::pow || opcode == Opcode::shift_left || opcode == Opcode::shift_right;
  }

  // As an argument a number costs nothing, and lets groups that differ only in it share a kernel.
  NodeId immediate(const ir::Immediate& value, bool in_code) {
    if (const double* real = std::get_if<double>(&value)) {
      return add({.kind = Kind::scalar,
                  .dtype = DType::f64,
                  .argument = Size(std::bit_cast<std::int64_t>(*real))});
    }
    if (const bool* flag = std::get_if<bool>(&value)) {
      return constant(*flag, DType::boolean);
    }
    const Size integer = std::get<Size>(value);
    return in_code ? size(integer)
                   : add({.kind = Kind::scalar, .dtype = DType::i64, .argument = integer});
  }

  NodeId size(Size value) {
    const auto known = value.constant();
    return known ? constant(*known, DType::i64)
                 : add({.kind = Kind::scalar, .dtype = DType::i64, .argument = value});
  }

  NodeId constant(Number value, DType dtype) {
    std::int64_t element = 0;
    write_element(dtype, &element, value);
    return add({.kind = Kind::constant, .dtype = dtype, .constant = read_element(dtype, &element)});
  }

  NodeId position(Access offset) {
    const AxisSet axes = offset.axes;
    return add(
        {.kind = Kind::position, .dtype = DType::i64, .axes = axes, .access = std::move(offset)});
  }

  NodeId load(Access source) {
    for (const NodeId earlier : loads_) {
      const Access& other = kernel_.nodes[earlier].access;
      if (other.tensor == source.tensor && other.axes == source.axes &&
          other.strides == source.strides) {
        return earlier;
      }
    }
    const AxisSet axes = source.axes;
    const DType dtype = source.tensor->type.dtype;
    return loads_.emplace_back(
        add({.kind = Kind::load, .dtype = dtype, .axes = axes, .access = std::move(source)}));
  }

  NodeId cast(NodeId value, DType dtype) {
    const Node& node = kernel_.nodes[value];
    if (node.dtype == dtype) {
      return value;
    }
    return node.kind == Kind::constant
               ? constant(node.constant, dtype)
               : add({.kind = Kind::cast, .dtype = dtype, .operands = {value}});
  }

  NodeId element(Opcode opcode, std::vector<NodeId> operands) {
    const bool compares = ir::info(opcode).promotion == ir::Promotion::comparison;
    const DType dtype = compares ? DType::boolean : dtype_of(operands.back());
    return add(
        {.kind = Kind::element, .dtype = dtype, .operands = std::move(operands), .opcode = opcode});
  }

  NodeId reciprocal(NodeId value) {
    return element(Opcode::div, {constant(1.0, dtype_of(value)), value});
  }

  // A kernel with no reduced axis has a schedule that reduces nothing.
  NodeId reduce_one_element(Reduction reduction, std::span<const NodeId> operands) {
    const NodeId last = operands.back();
    if (reduction == Reduction::argmax) {
      // The element is still computed, since that may fail.
      return element(Opcode::where, {element(Opcode::eq, {operands[0], operands[0]}), last, last});
    }
    return reduction == Reduction::sum ? running_sum(last) : last;
  }

  NodeId reduce(Reduction reduction, std::vector<NodeId> operands) {
    if (kernel_.reduced_axes() == 0) {
      return reduce_one_element(reduction, operands);
    }
    const DType dtype = dtype_of(operands.back());
    const NodeId result = add({.kind = Kind::reduce,
                               .dtype = dtype,
                               .operands = std::move(operands),
                               .reduction = reduction});
    kernel_.nodes[result].axes = kernel_.kept_axes();
    return result;
  }

  NodeId add(Node node) {
    for (const NodeId operand : node.operands) {
      node.axes |= kernel_.nodes[operand].axes;
    }
    kernel_.nodes.push_back(std::move(node));
    return kernel_.nodes.size() - 1;
  }

  void store(const ir::Value& out, NodeId value, const Operation& producer) {
    kernel_.stores.push_back({value, access(&out, domain_.result_map(producer), out.type.strides)});
  }

  Access access(const ir::Value* tensor, const AxisMap& map, std::span<const Size> strides) const {
    Access result{tensor, axes_of(map), std::vector<Size>(kernel_.extents.size())};
    for (std::size_t dim = 0; dim < map.size(); ++dim) {
      if (map[dim] != no_axis) {
        Size& stride = result.strides[axis_of_[static_cast<std::size_t>(map[dim])]];
        stride = stride == 0 ? strides[dim] : stride + strides[dim];
      }
    }
    return result;
  }

  AxisSet axes_of(const AxisMap& map) const {
    AxisSet axes = 0;
    for (const int axis : map) {
      axes |= axis == no_axis ? 0 : only(axis_of_[static_cast<std::size_t>(axis)]);
    }
    return axes;
  }

  DType dtype_of(NodeId node) const { return kernel_.nodes[node].dtype; }

  const Operation& group_;
  const analysis::Domain& domain_;
  Kernel kernel_;
  std::vector<Axis> axis_of_;    // for each axis of the domain
  std::vector<NodeId> results_;  // for each member
  std::vector<NodeId> loads_;
};

}  // namespace

Kernel lower(const ir::Function& function, const Operation& operation) {
  const std::optional<analysis::Domain> domain = analysis::Domain::of(operation);
  if (!domain) {
    function.fail(operation.location, "these operations cannot be computed by one kernel");
  }
  Kernel kernel = Lowering(operation, *domain).run();
  arrange_axes(function, kernel);
  return kernel;
}

}  // namespace hostjit::kernel
