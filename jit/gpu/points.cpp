#include "jit/gpu/points.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "jit/common/elements.hpp"
#include "jit/common/states.hpp"
#include "kernel/gpu_passes.hpp"

namespace hostjit::jit::gpu {

using kernel::Access;
using kernel::Axis;
using kernel::Node;
using kernel::NodeId;
using llvm::Value;

namespace {

llvm::Type* type_in_memory(llvm::LLVMContext& context, DType dtype, std::size_t lanes) {
  llvm::Type* element = memory_type(context, dtype);
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, static_cast<unsigned>(lanes));
}

llvm::Align alignment(DType dtype, std::size_t lanes) {
  return llvm::Align(static_cast<std::size_t>(size_of(dtype)) * lanes);
}

bool is_set(const std::vector<bool>& flags, std::size_t position) {
  return !flags.empty() && flags[position];
}

// Atomic, since other threads may name the same element.
void scatter(Thread& thread, DType dtype, bool accumulates, Value* value, Value* address) {
  llvm::IRBuilder<>& builder = thread.builder;
  constexpr auto unordered = llvm::AtomicOrdering::Monotonic;
  if (!accumulates || dtype == DType::boolean) {
    thread.when(accumulates ? builder.CreateIsNotNull(value) : builder.getTrue(), [&] {
      builder.CreateAlignedStore(value, address, alignment(dtype, 1))
          ->setAtomic(unordered, thread.device_scope());
    });
    return;
  }
  if (is_half(dtype)) {
    value = builder.CreateBitCast(
        value, dtype == DType::f16 ? builder.getHalfTy() : builder.getBFloatTy());
  }
  builder.CreateAtomicRMW(is_float(dtype) ? llvm::AtomicRMWInst::FAdd : llvm::AtomicRMWInst::Add,
                          address, value, alignment(dtype, 1), unordered, thread.device_scope());
}

}  // namespace

Points::Points(Thread& thread, const kernel::Kernel& kernel, const kernel::GpuSchedule& schedule,
               Arguments arguments)
    : thread(thread),
      kernel(kernel),
      schedule(schedule),
      builder_(thread.builder),
      arguments_(std::move(arguments)),
      vector_axis_(kernel::vector_axis(kernel)) {}

Value* Points::size(ir::Size size) {
  const std::optional<std::int64_t> constant = size.constant();
  return constant ? builder_.getInt64(static_cast<std::uint64_t>(*constant)) : arguments_(size);
}

Carried Points::extents(Axis first, Axis end) {
  Carried result;
  for (Axis axis = first; axis < end; ++axis) {
    Value* extent = size(kernel.extents[axis]);
    if (lanes_along(kernel::only(axis)) > 1) {
      extent = builder_.CreateUDiv(extent, size(schedule.vectors.lanes));
    }
    result.push_back(thread.to_index(extent));
  }
  return result;
}

Value* Points::count(Axis first, Axis end) {
  Value* result = thread.index(1);
  for (Value* extent : extents(first, end)) {
    result = multiply_indices(builder_, result, extent);
  }
  return result;
}

std::size_t Points::lanes_along(kernel::AxisSet axes) const {
  return kernel::contains(axes, vector_axis_) ? static_cast<std::size_t>(schedule.vectors.lanes)
                                              : 1;
}

Point Points::origin() {
  Point point{nullptr, 0, Carried(kernel.extents.size()), builder_.getTrue(),
              std::vector<Lanes>(kernel.nodes.size())};
  compute_all(point);
  return point;
}

Point Points::at(const Point& outer, Axis first, const Carried& coordinates, Value* active) {
  Point point{&outer, outer.bound, outer.indices, active, std::vector<Lanes>(kernel.nodes.size())};
  for (Axis axis = first; axis < first + coordinates.size(); ++axis) {
    point.bound |= kernel::only(axis);
    point.indices[axis] = multiply_indices(builder_, thread.to_word(coordinates[axis - first]),
                                           builder_.getInt64(lanes_along(kernel::only(axis))));
  }
  return point;
}

void Points::compute(Point& point, std::span<const NodeId> nodes) {
  const auto is_computed = [&](NodeId id) { return !point[id].empty(); };
  for (const NodeId id : nodes) {
    const Node& node = kernel.nodes[id];
    if (!is_computed(id) && !kernel::walks_row(kernel, node) && (node.axes & ~point.bound) == 0 &&
        std::ranges::all_of(node.operands, is_computed)) {
      point.values[id] = evaluate(point, id);
    }
  }
}

void Points::compute_all(Point& point) {
  std::vector<NodeId> nodes(kernel.nodes.size());
  std::iota(nodes.begin(), nodes.end(), NodeId{0});
  compute(point, nodes);
}

void Points::within(Point& point, llvm::function_ref<void()> body) {
  std::vector<NodeId> missing;
  for (NodeId id = 0; id < point.values.size(); ++id) {
    if (point.values[id].empty()) {
      missing.push_back(id);
    }
  }
  Value* active = std::exchange(point.active, builder_.getTrue());
  const Carried joined = thread.values_when(active, [&] {
    body();
    Carried made;
    for (const NodeId id : missing) {
      made.append(point.values[id]);
    }
    return made;
  });
  point.active = active;
  const auto* next = joined.begin();
  for (const NodeId id : missing) {
    for (Value*& value : point.values[id]) {
      value = *next++;
    }
  }
}

// A gather waits for its indices, so gathers come after all the other loads.
void Points::preload(std::span<Point> points, std::span<const NodeId> nodes) {
  for (const bool gathers : {false, true}) {
    std::vector<NodeId> loads;
    std::ranges::copy_if(nodes, std::back_inserter(loads), [&](NodeId id) {
      const Node& node = kernel.nodes[id];
      return node.kind == Node::Kind::load && node.lookups.empty() != gathers &&
             points.front()[id].empty();
    });
    if (points.size() > 1 && !loads.empty()) {
      const std::vector<NodeId> needed = kernel::needed_by(kernel, loads);
      for (Point& point : points) {
        within(point, [&] { compute(point, needed); });
      }
    }
  }
}

void Points::store(Point& point, std::span<const std::size_t> stores) {
  within(point, [&] {
    compute(point, kernel::needed_by(kernel, kernel::inputs_of_stores(kernel, stores)));
    for (const std::size_t position : stores) {
      const kernel::Store& store = kernel.stores[position];
      const std::size_t lanes = lanes_along(store.access.axes);
      const std::size_t width = is_set(schedule.vectors.whole_stores, position) ? lanes : 1;
      for (std::size_t first = 0; first < lanes; first += width) {
        write(point, store, first, width);
      }
    }
  });
}

Value* Points::offset(const Point& point, const Access& access, std::size_t lane) {
  Value* result = size(0);
  const auto step = [&](Value* count, Axis axis) {
    result = add_indices(builder_, result,
                         multiply_indices(builder_, count, size(access.strides[axis])));
  };
  for (Axis axis = 0; axis < kernel.extents.size(); ++axis) {
    if (kernel::contains(access.axes, axis)) {
      step(point.indices[axis], axis);
    }
  }
  step(builder_.getInt64(lane), vector_axis_);
  return result;
}

Lanes Points::evaluate(const Point& point, NodeId id) {
  const Node& node = kernel.nodes[id];
  const std::size_t lanes = lanes_along(node.axes);
  if (is_set(schedule.vectors.whole_loads, id)) {
    return load(point, node, 0, lanes);
  }
  Lanes result;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    result.push_back(evaluate_lane(point, node, lane));
  }
  return result;
}

Value* Points::evaluate_lane(const Point& point, const Node& node, std::size_t lane) {
  Carried operands;
  for (const NodeId id : node.operands) {
    operands.push_back(in_lane(point[id], lane));
  }
  switch (node.kind) {
    case Node::Kind::constant:
      return emit_constant(builder_, node.dtype, node.constant);
    case Node::Kind::scalar:
      return builder_.CreateTruncOrBitCast(arguments_(node.argument),
                                           register_type(builder_.getContext(), node.dtype));
    case Node::Kind::position:
      return offset(point, node.access, lane);
    case Node::Kind::load:
      return load(point, node, lane, 1).front();
    case Node::Kind::cast:
      return emit_cast(builder_, operands[0], kernel.nodes[node.operands[0]].dtype, node.dtype,
                       true);
    case Node::Kind::element:
      if (kernel.may_fail(node)) {
        thread.fail_if(builder_.CreateAnd(builder_.CreateIsNull(operands[1]), point.active),
                       runtime::division_by_zero);
      }
      return emit_element(builder_,
                          {node.opcode, kernel.nodes[node.operands.back()].dtype, node.variant},
                          operands);
    case Node::Kind::reduce: {
      const DType dtype = kernel.nodes[node.operands.front()].dtype;
      return combine_states(builder_, node.reduction, dtype,
                            neutral_state(builder_, node.reduction, dtype), operands)
          .back();
    }
    default:
      throw std::logic_error("a GPU kernel was given a matmul");
  }
}

Points::Place Points::locate(const Point& point, const Access& access,
                             std::span<const kernel::Lookup> lookups,
                             std::span<const NodeId> indices, std::size_t lane) {
  Value* elements = offset(point, access, lane);
  Value* usable = point.active;
  for (std::size_t position = 0; position < lookups.size(); ++position) {
    const kernel::Lookup& lookup = lookups[position];
    Value* bound = size(lookup.bound);
    Value* index = in_lane(point[indices[position]], lane);
    if (lookup.wraps) {
      index = builder_.CreateSelect(builder_.CreateIsNeg(index), builder_.CreateAdd(index, bound),
                                    index);
    }
    usable = builder_.CreateAnd(builder_.CreateICmpULT(index, bound), usable);
    elements =
        add_indices(builder_, elements, multiply_indices(builder_, index, size(lookup.stride)));
  }
  if (!lookups.empty()) {
    thread.fail_if(builder_.CreateXor(usable, point.active), runtime::index_out_of_range);
  }
  llvm::Type* element = memory_type(builder_.getContext(), access.tensor->type.dtype);
  return {builder_.CreateGEP(element, arguments_(access.tensor), elements), usable};
}

Lanes Points::load(const Point& point, const Node& node, std::size_t first, std::size_t count) {
  llvm::LLVMContext& context = builder_.getContext();
  const Place place = locate(point, node.access, node.lookups, node.operands, first);
  return thread.values_when(place.usable, [&] {
    llvm::LoadInst* loaded = builder_.CreateAlignedLoad(
        type_in_memory(context, node.dtype, count), place.address, alignment(node.dtype, count));
    if (loaded->getPointerAddressSpace() == global_space && !thread.is_link() &&
        !kernel::may_be_overwritten(kernel, node)) {
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(context, {}));
    }
    Lanes lanes;
    for (std::size_t lane = 0; lane < count; ++lane) {
      lanes.push_back(from_memory(
          builder_, node.dtype, count == 1 ? loaded : builder_.CreateExtractElement(loaded, lane)));
    }
    return lanes;
  });
}

void Points::write(const Point& point, const kernel::Store& store, std::size_t first,
                   std::size_t count) {
  const DType dtype = store.access.tensor->type.dtype;
  Value* value = llvm::PoisonValue::get(type_in_memory(builder_.getContext(), dtype, count));
  for (std::size_t lane = 0; lane < count; ++lane) {
    Value* element = to_memory(builder_, dtype, in_lane(point[store.value], first + lane));
    value = count == 1 ? element : builder_.CreateInsertElement(value, element, lane);
  }
  const Place place = locate(point, store.access, store.lookups, store.indices, first);
  thread.when(place.usable, [&] {
    if (store.lookups.empty()) {
      builder_.CreateAlignedStore(value, place.address, alignment(dtype, count));
    } else {
      scatter(thread, dtype, store.accumulates, value, place.address);
    }
  });
}

}  // namespace hostjit::jit::gpu
