#include "analysis/domain.hpp"

#include <algorithm>

#include "ir/windows.hpp"

namespace hostjit::analysis {
namespace {

using ir::Category;
using ir::Opcode;

// A panel of so few columns is nearly all padding, and dot products are several times as fast.
constexpr std::int64_t max_narrow_columns = 2;
constexpr std::int64_t least_dot_product_depth = 64;

bool has(const std::vector<int>& axes, int axis) { return std::ranges::count(axes, axis) > 0; }

// `map`, less the dimensions in which `type` has the constant size 1. Aligned at the end.
AxisMap broadcast_map(std::span<const int> map, const ir::Type& type) {
  AxisMap result(map.end() - type.rank(), map.end());
  for (std::size_t dim = 0; dim < result.size(); ++dim) {
    result[dim] = type.shape[dim] == 1 ? no_axis : result[dim];
  }
  return result;
}

// The maps of a gather's table, in which `count` dimensions from `first` on are indexed, and of its
// indices. A `scatter` has its values between them.
std::vector<AxisMap> gather_maps(const ir::Operation& operation, const AxisMap& result,
                                 std::size_t first, std::size_t count) {
  const ir::Type& table = operation.operands.front()->type;
  const std::size_t after = table.shape.size() - first - count;
  const std::span<const int> axes(result);
  AxisMap map(axes.begin(), axes.first(first).end());
  map.insert(map.end(), count, no_axis);
  std::ranges::copy(axes.last(after), std::back_inserter(map));
  std::vector<AxisMap> maps{broadcast_map(map, table)};
  if (operation.opcode == Opcode::scatter) {
    maps.push_back(broadcast_map(axes, operation.operands[1]->type));
  }
  for (const ir::Value* indices : std::span(operation.operands).last(count)) {
    maps.push_back(broadcast_map(axes.first(axes.size() - after), indices->type));
  }
  return maps;
}

std::vector<AxisMap> matmul_maps(const ir::Operation& operation, const AxisMap& result) {
  if (operation.category() == Category::window) {
    return std::vector<AxisMap>(operation.operands.size());
  }
  const ir::Type& left = operation.operands[0]->type;
  const ir::Type& right = operation.operands[1]->type;
  const bool is_linear = operation.opcode != Opcode::matmul;
  AxisMap rows(result.begin(), result.end() - (right.rank() > 1 ? 1 : 0));
  AxisMap columns(rows.begin(), rows.end() - (!is_linear && left.rank() > 1 ? 1 : 0));
  rows.insert(rows.end(), operation.get<bool>("flatten") ? 2 : 1, no_axis);
  columns.push_back(no_axis);
  if (right.rank() > 1) {
    columns.insert(columns.end() - (is_linear ? 1 : 0), result.back());
  }
  std::vector<AxisMap> maps{broadcast_map(rows, left), broadcast_map(columns, right)};
  if (operation.operands.size() == 3) {
    maps.push_back({result.back()});
  }
  return maps;
}

// The operand that is addressed in memory, and so cannot be computed in the same kernel.
bool is_addressed(const ir::Operation& operation, std::size_t operand) {
  const bool gathers =
      operation.opcode == Opcode::index_select || operation.opcode == Opcode::index;
  return (gathers && operand == 0) || operation.category() == Category::matrix ||
         operation.category() == Category::window;
}

}  // namespace

bool is_worth_packing(const ir::Value& weight, int dim) {
  if (!weight.is(Opcode::constant) || !weight.producer->weight->can_be_packed()) {
    return false;
  }
  const std::int64_t columns = weight.producer->weight->shape()[dim == 0 ? 0 : 1];
  const std::int64_t depth = weight.producer->weight->shape()[dim == 0 ? 1 : 0];
  return columns > (dim == 0 && depth >= least_dot_product_depth ? max_narrow_columns : 1);
}

int column_dim(const ir::OperationSpec& matmul) {
  return matmul.opcode != Opcode::matmul ? 0 : matmul.operands[1]->type.rank() - 1;
}

bool is_elementary(const ir::Operation& matmul) {
  const ir::Type& left = matmul.operands[0]->type;
  return (left.rank() == 1 && matmul.operands[1]->type.rank() == 1) ||
         (left.shape.back() == 1 && !matmul.get<bool>("flatten"));
}

bool is_kernel_operation(const ir::Operation& operation) {
  if (!operation.info().traits.is_fusable || !operation.made_type().is_tensor) {
    return false;
  }
  if (operation.category() == Category::window) {
    return ir::window_method_of(operation).has_value();
  }
  const DType dtype = operation.made_type().dtype;
  return operation.category() != Category::matrix ||
         (is_float(dtype) && !is_half(dtype) &&
          (operation.operands[0]->type.rank() > 1 || operation.operands[1]->type.rank() > 1));
}

Domain::Domain(const ir::Operation& last) {
  AxisMap result;
  for (const ir::Size size : last.opcode == Opcode::scatter ? last.shape : last.made_type().shape) {
    result.push_back(new_axis(size));
  }
  join(last, result, true);
}

std::optional<Domain> Domain::of(const ir::Operation& operation) {
  if (operation.opcode != Opcode::fused) {
    return is_kernel_operation(operation) || operation.opcode == Opcode::scatter
               ? std::optional(Domain(operation))
               : std::nullopt;
  }
  const ir::Block& body = *operation.blocks.front();
  std::optional<Domain> domain;
  for (auto each = body.operations.rbegin() + 1; each != body.operations.rend(); ++each) {
    const bool stored = std::ranges::count(body.terminator().operands, (*each)->result()) > 0;
    if (!domain && stored && is_kernel_operation(**each)) {
      domain.emplace(**each);
    } else if (!domain || !domain->absorb(**each, stored)) {
      return std::nullopt;
    }
  }
  return domain;
}

bool Domain::absorb(const ir::Operation& producer, bool stored) {
  if (!is_kernel_operation(producer) || producer.results.empty()) {
    return false;
  }
  const AxisMap* wanted = nullptr;
  for (const Member& each : members_) {
    for (std::size_t operand = 0; operand < each.operands.size(); ++operand) {
      if (each.operation->operands[operand] != producer.result()) {
        continue;
      }
      if (is_addressed(*each.operation, operand) ||
          (wanted != nullptr && *wanted != each.operands[operand])) {
        return false;
      }
      wanted = &each.operands[operand];
    }
  }
  if (wanted == nullptr) {
    return false;
  }
  const Axes before = axes_;
  if (join(producer, AxisMap(*wanted), stored)) {
    return true;
  }
  axes_ = before;
  return false;
}

bool Domain::join(const ir::Operation& operation, const AxisMap& result, bool stored) {
  // An operation that is expensive, or can fail, runs once for each of its elements and no more.
  // One that lacks only the innermost axes does so anyway, as kernels compute it outside their
  // loops.
  const AxisMap own = without_gaps(result);
  const bool hoisted = own.size() < axes_.extents.size() &&
                       std::ranges::all_of(own, [&](int axis) { return axis < std::ssize(own); });
  const bool once = stored || (operation.info().traits.is_expensive && !hoisted) ||
                    may_fail_on_data(operation) || operation.category() == Category::reduction ||
                    operation.category() == Category::row;
  std::optional<std::vector<AxisMap>> operands = operand_maps(operation, result);
  if (!operands || (once && !fills_rows(result))) {
    return false;
  }
  // Axes that have just become reduced may cut through an earlier member.
  if (!std::ranges::all_of(
          members_, [&](const Member& each) { return !each.once || fills_rows(each.result); })) {
    return false;
  }
  members_.push_back({&operation, result, std::move(*operands), once});
  return true;
}

std::optional<std::vector<AxisMap>> Domain::operand_maps(const ir::Operation& operation,
                                                         const AxisMap& result) {
  if (operation.opcode == Opcode::index_select) {
    return gather_maps(operation, result, static_cast<std::size_t>(operation.dims.front()), 1);
  }
  if (operation.opcode == Opcode::index || operation.opcode == Opcode::scatter) {
    const std::size_t others = operation.opcode == Opcode::index ? 1 : 2;
    return gather_maps(operation, result, 0, operation.operands.size() - others);
  }
  if (operation.category() == Category::matrix || operation.category() == Category::window) {
    // Its columns must be the last axis, for the epilogue to run along them.
    const bool fits = axes_.work == Work::pointwise && fills_rows(result) &&
                      std::ranges::is_sorted(without_gaps(result));
    axes_.work = Work::matmul;
    return fits ? std::optional(matmul_maps(operation, result)) : std::nullopt;
  }
  std::optional<AxisMap> input = result;
  if (operation.category() == Category::reduction) {
    input = unreduced(operation, result);
  }
  if (operation.category() == Category::reduction || operation.category() == Category::row) {
    if (!input || !work_along(operation, *input)) {
      return std::nullopt;
    }
  }
  std::vector<AxisMap> maps;
  for (const ir::Value* operand : operation.operands) {
    maps.push_back(broadcast_map(*input, operand->type));
  }
  return maps;
}

// The map of a reduction's operand. Its reduced dimensions take the axes that its result lacks, or
// new ones if it lacks none.
std::optional<AxisMap> Domain::unreduced(const ir::Operation& operation, const AxisMap& result) {
  std::vector<int> spare = axes_.reduced;
  for (int axis = 0; axis < std::ssize(axes_.extents) && axes_.work == Work::pointwise; ++axis) {
    if (!has(result, axis)) {
      spare.push_back(axis);
    }
  }
  const ir::Type& input = operation.operands.front()->type;
  const bool keepdim = operation.get<bool>("keepdim");
  AxisMap map;
  auto kept = result.begin();
  auto next = spare.begin();
  for (int dim = 0; dim < input.rank(); ++dim) {
    const ir::Size size = input.shape[static_cast<std::size_t>(dim)];
    if (!has(operation.dims, dim)) {
      map.push_back(*kept++);
      continue;
    }
    kept += keepdim ? 1 : 0;
    if (size == 1 || spare.empty()) {
      map.push_back(new_axis(size));
    } else if (next != spare.end() && axes_.extents[static_cast<std::size_t>(*next)] == size &&
               !has(result, *next)) {
      map.push_back(*next++);
    } else {
      return std::nullopt;
    }
  }
  return map;
}

// Makes the axes that the operation works along the reduced ones, or checks that they are.
bool Domain::work_along(const ir::Operation& operation, const AxisMap& input) {
  AxisMap along;
  for (const int dim : operation.dims) {
    along.push_back(input[static_cast<std::size_t>(dim)]);
  }
  along = without_gaps(along);
  const Work work = operation.opcode == Opcode::cumsum ? Work::scan : Work::reduction;
  if (axes_.work != Work::pointwise) {
    return work == Work::reduction && axes_.work == work && along == axes_.reduced;
  }
  axes_.work = work;
  axes_.reduced = std::move(along);
  return true;
}

AxisMap Domain::without_gaps(AxisMap map) {
  std::erase(map, no_axis);
  return map;
}

int Domain::new_axis(ir::Size extent) {
  if (extent == 1) {
    return no_axis;
  }
  axes_.extents.push_back(extent);
  return static_cast<int>(axes_.extents.size() - 1);
}

bool Domain::fills_rows(const AxisMap& map) const {
  const auto reduced =
      std::ranges::count_if(map, [&](int axis) { return has(axes_.reduced, axis); });
  const auto kept = std::ssize(map) - std::ranges::count(map, no_axis) - reduced;
  return kept == std::ssize(axes_.extents) - std::ssize(axes_.reduced) &&
         (reduced == 0 || reduced == std::ssize(axes_.reduced));
}

const Domain::Member& Domain::member(const ir::Operation& operation) const {
  return *std::ranges::find(members_, &operation, &Member::operation);
}

const AxisMap& Domain::result_map(const ir::Operation& operation) const {
  return member(operation).result;
}

const AxisMap& Domain::operand_map(const ir::Operation& operation, std::size_t operand) const {
  return member(operation).operands[operand];
}

bool reads_where_it_writes(const ir::Operation& operation, const ir::Value& operand,
                           std::size_t out) {
  const std::optional<Domain> domain = Domain::of(operation);
  if (!domain) {
    return false;
  }
  const ir::Block* body = operation.opcode == Opcode::fused ? operation.blocks.front() : nullptr;
  const AxisMap& written =
      domain->result_map(body != nullptr ? *body->terminator().operands[out]->producer : operation);
  for (const ir::Operation* member : operation.members()) {
    for (std::size_t position = 0; position < member->operands.size(); ++position) {
      if (member->operands[position] == &operand &&
          (is_addressed(*member, position) || domain->operand_map(*member, position) != written)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace hostjit::analysis
