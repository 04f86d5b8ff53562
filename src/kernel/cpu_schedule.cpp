#include "kernel/cpu_schedule.hpp"

#include <algorithm>
#include <bit>

namespace hostjit::kernel {
namespace {

using ir::Opcode;
using ir::Size;
using Kind = Node::Kind;

// The most f32 terms that one lane adds up in f32.
constexpr std::int64_t max_narrow_terms = 256;

// Costs count vector instructions.
constexpr std::int64_t expensive_cost = 20;
constexpr std::int64_t cost_of_work_unit = 3;  // load, add, store
constexpr std::int64_t scalar_slowdown = 8;
constexpr std::int64_t least_cost_to_stash = 3;

// Fewer elements are likely to be in a near cache.
constexpr std::int64_t least_prefetched = 1 << 15;

// Enough that combining a chunk's lanes costs next to nothing.
constexpr std::int64_t chunk_work = 8192;
constexpr std::int64_t least_chunk_size = 256;

std::int64_t cost(const Node& node) {
  if (node.axes == 0) {
    return 0;
  }
  return node.kind == Kind::element && ir::info(node.opcode).traits.is_expensive ? expensive_cost
                                                                                 : 1;
}

// Whether it takes a loop or a division for each element, so that vectors would only make the code
// longer.
bool needs_single_lane(const Kernel& kernel, const Node& node, Axis axis) {
  if (node.kind == Kind::scan) {
    return axis >= kernel.kept_count;
  }
  switch (node.opcode) {
    case Opcode::floordiv:
    case Opcode::rem:
    case Opcode::fmod:
    case Opcode::pow:
      return !is_float(node.dtype);
    default:
      return false;
  }
}

std::int64_t choose_lanes(const Kernel& kernel, const CpuTarget& target, Axis axis) {
  if (contains(kernel.scattered_axes(), axis)) {
    return 1;
  }
  std::int64_t widest = 4;
  for (const Node& node : kernel.nodes) {
    if (contains(node.axes, axis)) {
      if (needs_single_lane(kernel, node, axis)) {
        return 1;
      }
      widest = std::max(widest, size_of(node.dtype));
    }
  }
  // Two registers hide latency. A walk down columns takes four, to use whole cache lines.
  const bool walks_columns = axis < kernel.kept_count && kernel.reduced_axes() != 0;
  const std::int64_t native = target.vector_bytes / widest;
  const std::int64_t lanes = native * (walks_columns && target.vector_bytes < 64 ? 4 : 2);
  const std::optional<std::int64_t> extent = kernel.extents[axis].constant();
  if (!extent) {
    return lanes;
  }
  if (*extent <= lanes) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(*extent)));
  }
  return *extent % lanes != 0 && *extent % (lanes / 2) == 0 ? lanes / 2 : lanes;
}

class PassPlanner {
 public:
  PassPlanner(const Kernel& kernel, CpuSchedule& schedule) : kernel_(kernel), schedule_(schedule) {}

  void plan() {
    assign_reductions();
    assign_stores();
    std::optional<Stash> stashed;
    for (auto pass = schedule_.passes.begin(); pass != schedule_.passes.end(); ++pass) {
      pass->reload = stashed;
      pass->nodes = closure(roots({pass, pass + 1}),
                            [&](NodeId node) { return stashed && stashed->node == node; });
      if (pass + 1 != schedule_.passes.end()) {
        pass->stash = choose_stash(*pass, roots({pass + 1, schedule_.passes.end()}));
        stashed = pass->stash ? pass->stash : stashed;
      }
    }
    assign_prefetches();
  }

 private:
  // The first pass waits for memory and the others for arithmetic, so the last two fetch the next
  // row of the operands and the destinations. Both do, as a busy processor drops prefetches.
  void assign_prefetches() {
    const std::int64_t elements =
        ir::product(kernel_.extents).constant().value_or(least_prefetched);
    if (schedule_.passes.size() < 2 || !kernel_.rows_are_contiguous || schedule_.lanes == 1 ||
        elements < least_prefetched) {
      return;
    }
    std::vector<const Access*> accesses;
    for (const NodeId id : schedule_.passes[0].nodes) {
      const Node& node = kernel_.nodes[id];
      if (node.kind == Kind::load && node.lookups.empty()) {
        accesses.push_back(&node.access);
      }
    }
    for (const std::size_t store : schedule_.passes.back().stores) {
      accesses.push_back(&kernel_.stores[store].access);
    }
    std::erase_if(accesses, [&](const Access* access) {
      return access->strides.back() != 1 || access->strides[kernel_.kept_count - 1] == 0;
    });
    for (Pass& pass : std::span(schedule_.passes).last(2)) {
      pass.prefetches = accesses;
    }
  }

  // Each goes in the first pass that has its operands.
  void assign_reductions() {
    std::vector<std::size_t> passes_before(kernel_.nodes.size());
    for (NodeId id = 0; id < kernel_.nodes.size(); ++id) {
      for (const NodeId operand : kernel_.nodes[id].operands) {
        passes_before[id] = std::max(passes_before[id], passes_before[operand]);
      }
      if (kernel_.nodes[id].kind == Kind::reduce) {
        const std::size_t pass = passes_before[id]++;
        schedule_.passes.resize(std::max(schedule_.passes.size(), pass + 1));
        schedule_.passes[pass].reductions.push_back(id);
      }
    }
  }

  void assign_stores() {
    Pass last;
    for (std::size_t store = 0; store < kernel_.stores.size(); ++store) {
      const bool covers_rows = (kernel_.stores[store].access.axes & kernel_.reduced_axes()) != 0;
      (covers_rows ? last.stores : schedule_.final_stores).push_back(store);
    }
    if (!last.stores.empty()) {
      schedule_.passes.push_back(std::move(last));
    }
  }

  std::vector<NodeId> roots(std::span<const Pass> passes) const {
    std::vector<NodeId> result;
    for (const Pass& pass : passes) {
      for (const NodeId reduction : pass.reductions) {
        const std::vector<NodeId>& operands = kernel_.nodes[reduction].operands;
        result.insert(result.end(), operands.begin(), operands.end());
      }
      for (const std::size_t store : pass.stores) {
        result.push_back(kernel_.stores[store].value);
      }
    }
    return result;
  }

  // The nodes that `roots` need, in order. It stops at reductions and where `is_given` says.
  template <typename Predicate>
  std::vector<NodeId> closure(const std::vector<NodeId>& roots, Predicate is_given) const {
    std::vector<bool> needed(kernel_.nodes.size());
    for (const NodeId root : roots) {
      needed[root] = true;
    }
    std::vector<NodeId> result;
    for (NodeId id = needed.size(); id-- > 0;) {
      if (needed[id] && kernel_.nodes[id].kind != Kind::reduce && !is_given(id)) {
        result.push_back(id);
        for (const NodeId operand : kernel_.nodes[id].operands) {
          needed[operand] = true;
        }
      }
    }
    std::ranges::reverse(result);
    return result;
  }

  // Whether it reads memory that a destination may share.
  bool is_full_load(NodeId id) const {
    const Node& node = kernel_.nodes[id];
    return node.kind == Kind::load && std::ranges::any_of(kernel_.stores, [&](const Store& store) {
             return (store.access.axes & kernel_.reduced_axes()) != 0 &&
                    (store.access.axes & ~node.axes) == 0;
           });
  }

  // A stash may overwrite an operand, so it must be the only way by which later passes depend on
  // full loads.
  std::optional<Stash> choose_stash(const Pass& pass, const std::vector<NodeId>& later) const {
    std::vector<bool> from_memory(kernel_.nodes.size());
    if (pass.reload) {
      from_memory[pass.reload->node] = true;
    }
    for (const NodeId id : pass.nodes) {
      from_memory[id] = is_full_load(id) ||
                        std::ranges::any_of(kernel_.nodes[id].operands,
                                            [&](NodeId operand) { return from_memory[operand]; });
    }
    std::vector<NodeId> frontier;
    const std::vector<NodeId> rest = closure(later, [&](NodeId id) {
      if (from_memory[id]) {
        frontier.push_back(id);
      }
      return static_cast<bool>(from_memory[id]);
    });
    if (frontier.size() != 1 ||
        std::ranges::any_of(rest, [&](NodeId id) { return is_full_load(id); })) {
      return std::nullopt;
    }
    std::int64_t saved = pass.reload ? 1 : 0;
    for (const NodeId id : closure(frontier, [&](NodeId node) {
           return (kernel_.nodes[node].axes & kernel_.reduced_axes()) == 0 ||
                  (pass.reload && pass.reload->node == node);
         })) {
      saved += cost(kernel_.nodes[id]);
    }
    return saved >= least_cost_to_stash ? find_room(frontier.front()) : std::nullopt;
  }

  std::optional<Stash> find_room(NodeId node) const {
    for (const std::size_t store : schedule_.passes.back().stores) {
      const Access& access = kernel_.stores[store].access;
      if (access.tensor->type.dtype == kernel_.nodes[node].dtype &&
          access.strides[schedule_.vector_axis] == 1) {
        return Stash{node, store};
      }
    }
    return std::nullopt;
  }

  const Kernel& kernel_;
  CpuSchedule& schedule_;
};

Size ceil_div(Size size, std::int64_t divisor) {
  return divisor == 1 ? size : ir::floor_div(size + (divisor - 1), divisor);
}

// Lets threads share a reduction to one element, if it takes one pass and may be long.
void cut_into_chunks(const Kernel& kernel, Size row_length, std::int64_t per_element,
                     CpuSchedule& schedule) {
  const std::int64_t size = std::max(chunk_work / per_element, least_chunk_size);
  const Size items = ir::max(ir::min(ir::floor_div(row_length, size), max_chunks), 1);
  if (schedule.items != 1 || items == 1 || schedule.passes.size() != 1 ||
      !schedule.passes.front().stores.empty()) {
    return;
  }
  schedule.chunk_size = size;
  schedule.scratch_words = 1;
  for (const NodeId reduction : schedule.passes.front().reductions) {
    schedule.scratch_words += max_chunks * std::ssize(kernel.nodes[reduction].operands);
  }
  schedule.items = items;
  schedule.work_per_item = ir::max(ir::floor_div(row_length, max_chunks), size) * per_element;
}

void count_work(const Kernel& kernel, Size row_length, CpuSchedule& schedule) {
  auto total = static_cast<std::int64_t>(kernel.stores.size());
  for (const Node& node : kernel.nodes) {
    total += cost(node);
  }
  const std::int64_t per_element = std::max<std::int64_t>(
      1, total * (schedule.lanes == 1 ? scalar_slowdown : 1) / cost_of_work_unit);
  const auto kept = std::span(kernel.extents).first(kernel.kept_count);
  if (kernel.matmul) {
    schedule.items = ir::product(kept);
    schedule.work_per_item = per_element;
  } else if (schedule.vector_axis < kernel.kept_count) {
    schedule.items =
        ir::product(kept.first(kept.size() - 1)) * ceil_div(kept.back(), schedule.lanes);
    schedule.work_per_item = row_length * (schedule.lanes * per_element);
  } else {
    schedule.items = ir::product(kept);
    schedule.work_per_item = row_length * per_element;
    cut_into_chunks(kernel, row_length, per_element, schedule);
  }
}

}  // namespace

CpuSchedule schedule_for_cpu(const Kernel& kernel, const CpuTarget& target) {
  CpuSchedule schedule;
  const Axis axis = (kernel.rows_are_contiguous ? kernel.extents.size() : kernel.kept_count) - 1;
  schedule.vector_axis = axis;
  schedule.lanes = choose_lanes(kernel, target, axis);
  const std::optional<std::int64_t> extent = kernel.extents[axis].constant();
  schedule.has_tail = schedule.lanes > 1 && (!extent || *extent % schedule.lanes != 0);

  const Size row_length = ir::product(std::span(kernel.extents).subspan(kernel.kept_count));
  const std::optional<std::int64_t> terms = row_length.constant();
  const std::int64_t sharing_lanes =
      kernel.rows_are_contiguous ? std::min(schedule.lanes, extent.value_or(1)) : 1;
  schedule.sums_in_f64 = !terms || *terms > max_narrow_terms * sharing_lanes;

  PassPlanner(kernel, schedule).plan();
  count_work(kernel, row_length, schedule);
  if (kernel.scattered_axes() != 0) {
    // Items may meet at an element, so one thread takes them all, in order.
    schedule.work_per_item = 0;
  }
  return schedule;
}

}  // namespace hostjit::kernel
