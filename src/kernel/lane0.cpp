#include "kernel/lane0.hpp"

#include <algorithm>
#include <deque>
#include <numeric>

namespace hostjit::kernel {
namespace {

using Role = Lane0Buffer::Role;

// A region of one step, whose one reduced axis runs over the warps of a team.
class TeamRegion {
 public:
  explicit TeamRegion(std::int64_t warps) : warps_(warps) {
    step_.extents = {1, warps};
    step_.kept_count = 1;
    step_.rows_are_contiguous = true;
  }

  NodeId argument(DType dtype) {
    return add({.kind = Node::Kind::load,
                .dtype = dtype,
                .axes = step_.reduced_axes(),
                .access = buffer(Role::argument, dtype, true)});
  }

  void reduce(Reduction reduction, std::vector<NodeId> operands) {
    const DType dtype = step_.nodes[operands.back()].dtype;
    const NodeId total = add({.kind = Node::Kind::reduce,
                              .dtype = dtype,
                              .operands = std::move(operands),
                              .axes = step_.kept_axes(),
                              .reduction = reduction});
    step_.stores.push_back({total, buffer(Role::result, dtype, false)});
  }

  void scan(NodeId operand) {
    const DType dtype = step_.nodes[operand].dtype;
    const NodeId sums = add({.kind = Node::Kind::scan,
                             .dtype = dtype,
                             .operands = {operand},
                             .axes = step_.all_axes()});
    step_.stores.push_back({sums, buffer(Role::result, dtype, true)});
  }

  Lane0Region finish() && {
    region_.steps.push_back(std::move(step_));
    region_.owner = std::move(tensors_);
    return std::move(region_);
  }

 private:
  NodeId add(Node node) {
    step_.nodes.push_back(std::move(node));
    return step_.nodes.size() - 1;
  }

  Access buffer(Role role, DType dtype, bool for_each_warp) {
    const std::vector<std::int64_t> shape(for_each_warp ? 1 : 0, warps_);
    ir::Value& tensor = tensors_->emplace_back();
    tensor.type = ir::Type::dense(dtype, {shape.begin(), shape.end()});
    region_.buffers.push_back({role, dtype, shape, &tensor});
    return {&tensor, for_each_warp ? step_.reduced_axes() : 0, {0, for_each_warp ? 1 : 0}};
  }

  std::int64_t warps_;
  Kernel step_;
  Lane0Region region_;
  std::shared_ptr<std::deque<ir::Value>> tensors_ = std::make_shared<std::deque<ir::Value>>();
};

}  // namespace

std::int64_t Lane0Buffer::element_count() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

std::vector<std::size_t> Lane0Region::with_role(Role role) const {
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < buffers.size(); ++position) {
    if (buffers[position].role == role) {
      positions.push_back(position);
    }
  }
  return positions;
}

std::size_t Lane0Region::buffer_of(const ir::Value* tensor) const {
  return static_cast<std::size_t>(std::ranges::find(buffers, tensor, &Lane0Buffer::tensor) -
                                  buffers.begin());
}

SharedPlan plan_shared(const Lane0Region& region) {
  std::vector<analysis::Lifetime> lifetimes;
  analysis::SizeSample bytes;
  for (const Lane0Buffer& buffer : region.buffers) {
    const std::int64_t begin = buffer.role == Role::argument ? 0 : 1;
    lifetimes.push_back({begin, begin + 1});
    bytes.push_back(buffer.role == Role::temporary ? 0 : buffer.bytes());
  }
  return plan_shared(lifetimes, std::move(bytes));
}

Lane0Region reduction_tail(std::span<const Partials> reductions, std::int64_t warps) {
  TeamRegion region(warps);
  for (const Partials& partials : reductions) {
    const NodeId value = region.argument(partials.dtype);
    if (partials.reduction == Reduction::argmax) {
      const NodeId position = region.argument(DType::i64);
      region.reduce(Reduction::max, {value});
      region.reduce(Reduction::argmax, {value, position});
    } else {
      region.reduce(partials.reduction, {value});
    }
  }
  return std::move(region).finish();
}

Lane0Region serial_scan(DType dtype, std::int64_t warps) {
  TeamRegion region(warps);
  region.scan(region.argument(dtype));
  return std::move(region).finish();
}

}  // namespace hostjit::kernel
