#include "jit/cpu/loop_nest.hpp"

#include <algorithm>
#include <numeric>

#include "jit/common/control.hpp"
#include "jit/common/elements.hpp"
#include "jit/cpu/chunks.hpp"
#include "jit/cpu/lookups.hpp"
#include "jit/cpu/reductions.hpp"

namespace hostjit::jit {
namespace {

using kernel::Axis;
using kernel::Node;
using kernel::NodeId;
using kernel::Pass;
using llvm::Value;

class LoopNest {
 public:
  explicit LoopNest(KernelFrame& frame)
      : frame_(frame),
        builder_(frame.builder),
        kernel_(frame.kernel),
        schedule_(frame.schedule),
        all_nodes_(kernel_.nodes.size()),
        scope_{0, std::vector<Value*>(kernel_.nodes.size())} {
    std::iota(all_nodes_.begin(), all_nodes_.end(), NodeId{0});
  }

  void emit() {
    if (schedule_.items != 0) {
      emit_items();
    }
    builder_.CreateRet(builder_.getInt32(0));
  }

 private:
  // What the code at the insertion point can use.
  struct Scope {
    kernel::AxisSet bound;
    std::vector<Value*> values;  // by node; null if not computed
  };

  void emit_items() {
    compute(all_nodes_);
    if (kernel_.matmul) {
      emit_epilogue(*kernel_.matmul);
    } else if (schedule_.chunk_size != 0) {
      emit_chunk_items(schedule_.passes.front());
    } else if (kernel_.rows_are_contiguous) {
      for_each_row(kernel_.kept_count, frame_.first_item(), frame_.end_item(),
                   [&](Value* /*row*/) { emit_point(); });
    } else if (kernel_.transposes) {
      emit_strip_items();
    } else {
      emit_vector_items();
    }
  }

  void emit_chunk_items(const Pass& pass) {
    for (Axis axis = 0; axis < kernel_.kept_count; ++axis) {
      bind(axis, number(0));
    }
    compute(all_nodes_);
    Chunks chunks(frame_);
    emit_loop(builder_, {frame_.first_item(), frame_.end_item()},
              [&](Value* item) { chunks.save(item, emit_pass(pass, chunks.range(item))); });
    finish(pass, chunks.combine_if_last([&](const Carried& state, const Carried& next) {
      return for_each_reducer(pass,
                              [&](NodeId /*id*/, const Reducer& reducer, const auto& part_of) {
                                return reducer.combine(part_of(state), part_of(next));
                              });
    }));
    store(schedule_.final_stores);
  }

  // An item is one vector of the last kept axis, so a range may start and end within a row.
  void emit_vector_items() {
    const Axis axis = schedule_.vector_axis;
    Value* lanes = number(schedule_.lanes);
    Value* per_row = divide_up(builder_, frame_.extent(axis), lanes);
    const auto emit_vectors = [&](Value* first, Value* end) {
      const LoopRange range{multiply_indices(builder_, first, lanes),
                            multiply_indices(builder_, end, lanes), schedule_.lanes};
      emit_loop(builder_, range, [&](Value* index) {
        bind(axis, index);
        emit_point();
      });
    };
    if (known_integer(per_row).value_or(2) <= 1) {
      for_each_row(axis, frame_.first_item(), frame_.end_item(),
                   [&](Value* /*row*/) { emit_vectors(number(0), per_row); });
    } else if (axis == 0) {
      emit_vectors(frame_.first_item(), frame_.end_item());
    } else {
      for_each_run(frame_.first_extents(axis), per_row,
                   [&](const Carried& indices, Value* first, Value* end) {
                     bind_first(axis, indices);
                     emit_vectors(first, end);
                   });
    }
  }

  // Items go down strips of one vector's width, which use whole cache lines on both sides of a
  // transposition.
  void emit_strip_items() {
    const Axis axis = schedule_.vector_axis;
    Value* lanes = number(schedule_.lanes);
    Carried extents = frame_.first_extents(axis - 1);
    extents.push_back(divide_up(builder_, frame_.extent(axis), lanes));
    for_each_run(extents, frame_.extent(axis - 1),
                 [&](const Carried& indices, Value* first, Value* end) {
                   bind_first(axis - 1, indices);
                   bind(axis, multiply_indices(builder_, indices.back(), lanes));
                   emit_loop(builder_, {first, end}, [&](Value* index) {
                     bind(axis - 1, index);
                     emit_point();
                   });
                 });
  }

  // Each point of a grid has `length` items. Gives the body those that belong to this call.
  void for_each_run(const Carried& extents, Value* length,
                    llvm::function_ref<void(const Carried&, Value*, Value*)> body) {
    Value* first_point = builder_.CreateUDiv(frame_.first_item(), length);
    for_each_point(builder_, extents, first_point, divide_up(builder_, frame_.end_item(), length),
                   [&](Value* point, const Carried& indices) {
                     Value* before = builder_.CreateMul(point, length);
                     Value* first = builder_.CreateSub(frame_.first_item(), before);
                     Value* end = builder_.CreateSub(frame_.end_item(), before);
                     body(indices,
                          builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, first, number(0)),
                          least_index(builder_, end, length));
                   });
  }

  // Binds the first `count` axes to each point in a range of them.
  void for_each_row(std::size_t count, Value* first, Value* end,
                    llvm::function_ref<void(Value*)> body) {
    for_each_point(builder_, frame_.first_extents(count), first, end,
                   [&](Value* row, const Carried& indices) {
                     bind_first(count, indices);
                     body(row);
                   });
  }

  void bind_first(std::size_t count, const Carried& indices) {
    for (Axis axis = 0; axis < count; ++axis) {
      bind(axis, indices[axis]);
    }
    compute(all_nodes_);
  }

  // Of a `runtime::Epilogue`, whose items are rows.
  void emit_epilogue(const kernel::Matmul& matmul) {
    const Axis column_axis = kernel_.kept_count - 1;
    llvm::Type* element = memory_type(builder_.getContext(), kernel_.nodes[matmul.node].dtype);
    const llvm::Function& function = *builder_.GetInsertBlock()->getParent();
    Value* first_column = function.getArg(3);
    Value* width = function.getArg(4);
    Value* pitch = function.getArg(6);
    for_each_row(column_axis, frame_.first_item(), frame_.end_item(), [&](Value* row) {
      Value* sums = builder_.CreateGEP(
          element, function.getArg(5),
          builder_.CreateMul(builder_.CreateSub(row, frame_.first_item()), pitch));
      emit_loop(builder_, {number(0), width, schedule_.lanes}, [&](Value* column) {
        bind(column_axis, add_indices(builder_, first_column, column));
        scope_.values[matmul.node] =
            builder_.CreateAlignedLoad(schedule_.lanes > 1 ? frame_.vector_of(element) : element,
                                       builder_.CreateGEP(element, sums, column), llvm::Align(1));
        emit_point();
      });
    });
  }

  // All that belongs to one point, or one vector, of the kept axes.
  void emit_point() {
    compute(all_nodes_);
    for (const Pass& pass : schedule_.passes) {
      finish(pass, emit_pass(pass, whole_range(kernel_.kept_count)));
    }
    store(schedule_.final_stores);
  }

  // Joins what `visit` gives for each reduction. Its `part_of` cuts that one's from a pass's state.
  template <typename Visit>
  Carried for_each_reducer(const Pass& pass, const Visit& visit) {
    Carried joined;
    std::size_t first = 0;
    for (const NodeId id : pass.reductions) {
      const Reducer reducer(frame_, kernel_.nodes[id]);
      joined.append(visit(id, reducer, [&](const Carried& state) {
        return Carried(state.begin() + first, state.begin() + first + reducer.state_size());
      }));
      first += reducer.state_size();
    }
    return joined;
  }

  // The loops of a pass carry the states of its reductions, which it gives, or its running sum.
  Carried emit_pass(const Pass& pass, const LoopRange& outermost) {
    Carried state;
    for (const NodeId id : pass.reductions) {
      state.append(Reducer(frame_, kernel_.nodes[id]).start());
    }
    if (const std::optional<NodeId> scan = scan_of(pass)) {
      Value* zero = emit_constant(builder_, kernel_.nodes[*scan].dtype, 0.0);
      state.push_back(schedule_.lanes > 1 ? frame_.splat(zero) : zero);
    }
    state = emit_reduced_loops(pass, kernel_.kept_count, outermost, state);
    return for_each_reducer(pass, [&](NodeId /*id*/, const Reducer& reducer, const auto& part_of) {
      return reducer.fold_lanes(part_of(state));
    });
  }

  void finish(const Pass& pass, const Carried& state) {
    for_each_reducer(pass, [&](NodeId id, const Reducer& reducer, const auto& part_of) {
      scope_.values[id] = reducer.finish(part_of(state));
      return Carried();
    });
    compute(all_nodes_);
  }

  LoopRange whole_range(Axis axis) {
    return {number(0), axis < kernel_.extents.size() ? frame_.extent(axis) : number(1),
            axis == schedule_.vector_axis ? schedule_.lanes : 1, true};
  }

  std::optional<NodeId> scan_of(const Pass& pass) const {
    const auto found = std::ranges::find(pass.nodes, Node::Kind::scan,
                                         [&](NodeId id) { return kernel_.nodes[id].kind; });
    return found == pass.nodes.end() ? std::nullopt : std::optional(*found);
  }

  Carried emit_reduced_loops(const Pass& pass, Axis axis, const LoopRange& range,
                             const Carried& state) {
    if (axis == kernel_.extents.size()) {
      return emit_step(pass, state);
    }
    const Scope outside = scope_;
    Carried result = emit_loop(builder_, range, state, [&](Value* index, const Carried& carried) {
      bind(axis, index);
      compute(pass.nodes);
      return emit_reduced_loops(pass, axis + 1, whole_range(axis + 1), carried);
    });
    // With no loop, values stay in their registers for the next pass.
    if (!runs_once()) {
      scope_ = outside;
    }
    scope_.bound = outside.bound;
    return result;
  }

  bool runs_once() const {
    const std::optional<std::int64_t> length = kernel_.extents.back().constant();
    return kernel_.rows_are_contiguous && kernel_.extents.size() == kernel_.kept_count + 1 &&
           length && *length > 0 && *length <= schedule_.lanes;
  }

  Carried emit_step(const Pass& pass, const Carried& state) {
    if (pass.reload && scope_.values[pass.reload->node] == nullptr) {
      const kernel::Access& access = kernel_.stores[pass.reload->store].access;
      scope_.values[pass.reload->node] = frame_.load(access, frame_.address(access));
    }
    for (const kernel::Access* access : pass.prefetches) {
      frame_.prefetch_next_row(*access);
    }
    Carried next;
    compute(pass.nodes);
    if (const std::optional<NodeId> scan = scan_of(pass)) {
      const Node& node = kernel_.nodes[*scan];
      next.push_back(emit_element(builder_, {ir::Opcode::add, node.dtype},
                                  std::array{state.back(), operands_of(node).front()}));
      scope_.values[*scan] = next.back();
      compute(pass.nodes);
    }
    next.append(for_each_reducer(pass, [&](NodeId id, const Reducer& reducer, const auto& part_of) {
      return reducer.take(part_of(state), operands_of(kernel_.nodes[id]));
    }));
    if (pass.stash && !runs_once()) {
      const kernel::Access& access = kernel_.stores[pass.stash->store].access;
      frame_.store(access, frame_.address(access), scope_.values[pass.stash->node]);
    }
    store(pass.stores);
    return next;
  }

  void store(std::span<const std::size_t> stores) {
    for (const std::size_t index : stores) {
      const kernel::Store& store = kernel_.stores[index];
      Value* place = look_up(frame_, store.access, store.lookups, values_of(store.indices));
      Value* value = scope_.values[store.value];
      frame_.store(store.access, place,
                   store.accumulates ? added_to_element(store.access, place, value) : value);
    }
  }

  Value* added_to_element(const kernel::Access& access, Value* place, Value* value) {
    const DType dtype = access.tensor->type.dtype;
    const DType wide = ir::arithmetic_dtype(dtype);
    std::array terms{frame_.load(access, place), value};
    for (Value*& term : terms) {
      term = emit_cast(builder_, frame_.is_vector(access.axes) ? frame_.splat(term) : term, dtype,
                       wide, frame_.target.converts_f16);
    }
    return emit_cast(builder_, emit_element(builder_, {ir::Opcode::add, wide}, terms), wide, dtype,
                     frame_.target.converts_f16);
  }

  // Computes those of the nodes that have their axes and their operands.
  void compute(std::span<const NodeId> nodes) {
    const auto is_computed = [&](NodeId id) { return scope_.values[id] != nullptr; };
    for (const NodeId id : nodes) {
      const Node& node = kernel_.nodes[id];
      if (!is_computed(id) && (node.axes & ~scope_.bound) == 0 &&
          std::ranges::all_of(node.operands, is_computed)) {
        Value* value = evaluate(node);
        scope_.values[id] =
            value != nullptr && frame_.is_vector(node.axes) ? frame_.splat(value) : value;
      }
    }
  }

  // Null for the nodes whose values come from loops.
  Value* evaluate(const Node& node) {
    switch (node.kind) {
      case Node::Kind::constant:
        return emit_constant(builder_, node.dtype, node.constant);
      case Node::Kind::scalar: {
        Value* word = frame_.word(node.argument, builder_.getInt64Ty());
        return builder_.CreateTruncOrBitCast(word,
                                             register_type(builder_.getContext(), node.dtype));
      }
      case Node::Kind::position:
        return frame_.position(node.access);
      case Node::Kind::load:
        return load_looked_up(frame_, node.access, node.lookups, values_of(node.operands));
      case Node::Kind::cast:
        return emit_cast(builder_, scope_.values[node.operands[0]],
                         kernel_.nodes[node.operands[0]].dtype, node.dtype,
                         frame_.target.converts_f16);
      case Node::Kind::element: {
        const Carried operands = operands_of(node);
        if (kernel_.may_fail(node)) {
          frame_.fail_if(builder_.CreateIsNull(operands[1]), runtime::division_by_zero);
        }
        const DType dtype = kernel_.nodes[node.operands.back()].dtype;
        return emit_element(builder_, {node.opcode, dtype, node.variant}, operands);
      }
      default:
        return nullptr;
    }
  }

  Carried values_of(std::span<const NodeId> nodes) const {
    Carried values;
    for (const NodeId id : nodes) {
      values.push_back(scope_.values[id]);
    }
    return values;
  }

  Carried operands_of(const Node& node) {
    Carried operands;
    for (const NodeId id : node.operands) {
      Value* value = scope_.values[id];
      operands.push_back(frame_.is_vector(node.axes) ? frame_.splat(value) : value);
    }
    return operands;
  }

  void bind(Axis axis, Value* index) {
    frame_.bind(axis, index);
    scope_.bound |= kernel::only(axis);
  }

  Value* number(std::int64_t value) { return frame_.size(value); }

  KernelFrame& frame_;
  llvm::IRBuilder<>& builder_;
  const kernel::Kernel& kernel_;
  const kernel::CpuSchedule& schedule_;
  std::vector<NodeId> all_nodes_;
  Scope scope_;
};

}  // namespace

void emit_loop_nest(KernelFrame& frame) { LoopNest(frame).emit(); }

}  // namespace hostjit::jit
