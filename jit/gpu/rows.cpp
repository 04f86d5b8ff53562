#include "jit/gpu/rows.hpp"

#include <algorithm>
#include <utility>

#include "jit/common/elements.hpp"
#include "jit/gpu/team.hpp"
#include "kernel/gpu_passes.hpp"

namespace hostjit::jit::gpu {
namespace {

using kernel::GpuSchedule;
using kernel::Node;
using kernel::NodeId;
using kernel::Reduction;
using llvm::Value;

constexpr std::int64_t max_written_out = 16;
// Of a thread's registers.
constexpr std::int64_t max_bytes_ahead = 256;

// The words of a kernel that splits its rows, and which part of them this block takes.
struct Split {
  Value* parts;
  Value* stage;
  Value* scratch;
  Value* part = nullptr;
};

// All that a team does for one item.
class Row {
 public:
  Row(Points& points, Team& team, const Point& origin, Value* item, Value* active,
      const Split* split)
      : points_(points),
        kernel_(points.kernel),
        schedule_(points.schedule),
        thread_(points.thread),
        builder_(thread_.builder),
        team_(team),
        split_(split),
        passes_(kernel_),
        item_(item),
        row_(points.at(origin, 0, thread_.split(item, points.extents(0, kernel_.kept_count)),
                       active)),
        length_(points.count(kernel_.kept_count, kernel_.extents.size())) {}

  void emit() {
    points_.compute_all(row_);
    if (schedule_.resident) {
      resident_ = slots_from(thread_.index(0));
      load_ahead();
    }
    emit_from_round(0);
  }

 private:
  // What only the last walk reads would otherwise cost a second wait for memory.
  void load_ahead() {
    std::vector<NodeId> loads;
    std::int64_t bytes = 0;
    for (NodeId id = 0; id < kernel_.nodes.size(); ++id) {
      const Node& node = kernel_.nodes[id];
      if (node.kind == Node::Kind::load && node.lookups.empty() && row_[id].empty()) {
        loads.push_back(id);
        bytes += std::max<std::int64_t>(size_of(node.dtype), 4);
      }
    }
    if (bytes * schedule_.slots * schedule_.vectors.lanes <= max_bytes_ahead) {
      points_.preload(resident_, loads);
    }
  }

  // A launch for one round ends when it has left its partial results.
  void emit_from_round(std::size_t round) {
    if (round == passes_.rounds.size()) {
      emit_stores();
      return;
    }
    const std::vector<NodeId>& nodes = passes_.rounds[round];
    const std::vector<Accumulator> totals = accumulators(nodes, !schedule_.resident);
    if (!passes_.scan || split_ != nullptr) {
      thread_.when(passes_.scan ? is_stage(round) : runs_stage(round),
                   [&] { accumulate(nodes, totals); });
      if (split_ != nullptr) {
        thread_.when(builder_.CreateICmpSGT(split_->stage, builder_.getInt64(round)),
                     [&] { take_partials(totals); });
      }
      thread_.when(passes_.scan ? builder_.CreateIsNotNeg(split_->stage) : builder_.getTrue(),
                   [&] { team_.combine(totals); });
    }
    thread_.when(is_stage(round), [&] { leave_partials(totals); });
    earlier_partials_ += kernel::inputs_of_reductions(kernel_, nodes).size();
    thread_.when(builder_.CreateNot(is_stage(round)), [&] {
      finish(nodes, totals);
      emit_from_round(round + 1);
    });
  }

  void emit_stores() {
    const std::size_t stage = passes_.rounds.size();
    if (!passes_.element_stores.empty()) {
      thread_.when(runs_stage(stage), [&] { store_elements(); });
    }
    if (passes_.item_stores.empty()) {
      return;
    }
    const auto is_at_risk = [&](const Node& node) {
      return (node.axes & kernel_.reduced_axes()) == 0 && kernel::may_be_overwritten(kernel_, node);
    };
    if (schedule_.team != 1 && std::ranges::any_of(kernel_.nodes, is_at_risk)) {
      thread_.barrier(Thread::Scope::block);
    }
    row_.active = builder_.CreateAnd(leads(), runs_stage(stage + 1));
    points_.store(row_, passes_.item_stores);
  }

  Value* leads() { return builder_.CreateAnd(builder_.CreateIsNull(team_.member()), row_.active); }

  Value* is_stage(std::size_t stage) {
    return split_ == nullptr ? builder_.getFalse()
                             : builder_.CreateICmpEQ(split_->stage, builder_.getInt64(stage));
  }

  Value* runs_stage(std::size_t stage) {
    return split_ == nullptr
               ? builder_.getTrue()
               : builder_.CreateOr(is_stage(stage), builder_.CreateIsNeg(split_->stage));
  }

  // Of an item: a row's lanes go into one accumulator, and each column has its own.
  std::size_t columns() const {
    return kernel_.rows_are_contiguous ? 1 : static_cast<std::size_t>(schedule_.vectors.lanes);
  }

  // By node, then by column.
  std::vector<Accumulator> accumulators(std::span<const NodeId> nodes, bool widens_sums) {
    std::vector<Accumulator> result;
    for (const NodeId id : nodes) {
      const Node& node = kernel_.nodes[id];
      const DType given = kernel_.nodes[node.operands.front()].dtype;
      const bool widens = given == DType::f32 && node.reduction == Reduction::sum && widens_sums;
      for (std::size_t column = 0; column < columns(); ++column) {
        result.emplace_back(thread_, node.reduction, widens ? DType::f64 : given);
      }
    }
    return result;
  }

  void take(const Accumulator& accumulator, Carried state, DType given) {
    state.front() = emit_cast(builder_, state.front(), given, accumulator.dtype());
    accumulator.take(state);
  }

  // The few terms of one trip are added in f32, since most GPUs are slow in f64.
  void accumulate(std::span<const NodeId> nodes, std::span<const Accumulator> totals) {
    const std::vector<NodeId> needed =
        kernel::needed_by(kernel_, kernel::inputs_of_reductions(kernel_, nodes));
    walk(needed, [&](std::span<Point> slots) {
      std::vector<Accumulator> trip = accumulators(nodes, false);
      const auto is_apart = [&](std::size_t each) {
        return trip[each].dtype() != totals[each].dtype();
      };
      for (std::size_t each = 0; each < trip.size(); ++each) {
        trip[each] = is_apart(each) ? trip[each] : totals[each];
      }
      for (Point& point : slots) {
        points_.within(point, [&] {
          points_.compute(point, needed);
          take_lanes(point, nodes, trip);
        });
      }
      for (std::size_t each = 0; each < trip.size(); ++each) {
        if (is_apart(each)) {
          take(totals[each], trip[each].get(), trip[each].dtype());
        }
      }
    });
  }

  void take_lanes(const Point& point, std::span<const NodeId> nodes,
                  std::span<const Accumulator> into) {
    for (std::size_t position = 0; position < nodes.size(); ++position) {
      const std::vector<NodeId>& operands = kernel_.nodes[nodes[position]].operands;
      for (std::size_t lane = 0; std::cmp_less(lane, schedule_.vectors.lanes); ++lane) {
        Carried state;
        for (const NodeId operand : operands) {
          state.push_back(in_lane(point[operand], lane));
        }
        take(into[position * columns() + lane % columns()], state,
             kernel_.nodes[operands.front()].dtype);
      }
    }
  }

  void finish(std::span<const NodeId> nodes, std::span<const Accumulator> totals) {
    if (passes_.scan) {
      carries_.assign(totals.begin(), totals.end());
      return;
    }
    for (std::size_t each = 0; each < totals.size(); ++each) {
      const NodeId id = nodes[each / columns()];
      row_.values[id].push_back(emit_cast(builder_, totals[each].get().back(),
                                          totals[each].dtypes().back(), kernel_.nodes[id].dtype));
    }
    points_.compute_all(row_);
  }

  // The scratch is [value of a state][part][item][column].
  void for_each_partial(std::span<const Accumulator> totals, Value* part,
                        llvm::function_ref<void(const Accumulator&, const Carried&)> body) {
    const auto nest = [&](Value* outer, Value* extent, Value* inner) {
      return add_indices(builder_, multiply_indices(builder_, outer, extent), inner);
    };
    const auto number = [&](std::size_t value) {
      return thread_.index(static_cast<std::int64_t>(value));
    };
    std::size_t first = earlier_partials_;
    for (std::size_t each = 0; each < totals.size(); ++each) {
      Carried cells;
      while (cells.size() < totals[each].dtypes().size()) {
        Value* cell = nest(number(first + cells.size()), split_->parts, part);
        cell = nest(cell, points_.count(0, kernel_.kept_count), item_);
        cell = nest(cell, number(columns()), number(each % columns()));
        cells.push_back(builder_.CreateGEP(builder_.getIntNTy(8 * kernel::partial_bytes),
                                           split_->scratch, cell));
      }
      body(totals[each], cells);
      first += (each + 1) % columns() == 0 ? cells.size() : 0;
    }
  }

  void leave_partials(std::span<const Accumulator> totals) {
    thread_.when(leads(), [&] {
      for_each_partial(totals, split_->part, [&](const Accumulator& total, const Carried& cells) {
        const Carried state = total.get();
        for (std::size_t part = 0; part < cells.size(); ++part) {
          builder_.CreateStore(to_memory(builder_, total.dtypes()[part], state[part]), cells[part]);
        }
      });
    });
  }

  // A scan starts from the sum of the parts before its own.
  void take_partials(std::span<const Accumulator> totals) {
    Value* end = builder_.CreateSelect(row_.active, passes_.scan ? split_->part : split_->parts,
                                       thread_.index(0));
    thread_.loop(team_.member(), end, team_.size(), [&](Value* part) {
      for_each_partial(totals, part, [&](const Accumulator& total, const Carried& cells) {
        Carried state;
        for (const DType dtype : total.dtypes()) {
          llvm::Type* type = memory_type(builder_.getContext(), dtype);
          state.push_back(
              from_memory(builder_, dtype, builder_.CreateLoad(type, cells[state.size()])));
        }
        total.take(state);
      });
    });
  }

  void store_elements() {
    walk(kernel::needed_by(kernel_, kernel::inputs_of_stores(kernel_, passes_.element_stores)),
         [&](std::span<Point> slots) {
           for (Point& point : slots) {
             if (passes_.scan) {
               scan(point, *passes_.scan);
             }
             points_.store(point, passes_.element_stores);
           }
         });
  }

  // Points that are not active come after all those that are, so their values do no harm.
  void scan(Point& point, NodeId id) {
    const Node& node = kernel_.nodes[id];
    points_.within(point,
                   [&] { points_.compute(point, kernel::needed_by(kernel_, node.operands)); });
    const auto add = [&](Value* left, Value* right) {
      return emit_element(builder_, {ir::Opcode::add, node.dtype}, std::array{left, right});
    };
    Lanes& sums = point.values[id];
    for (std::size_t lane = 0; std::cmp_less(lane, schedule_.vectors.lanes); ++lane) {
      Value* term = in_lane(point[node.operands.front()], lane);
      if (kernel_.rows_are_contiguous) {
        sums.push_back(lane == 0 ? term : add(sums.back(), term));
      } else {
        carries_[lane].take({term});
        sums.push_back(carries_[lane].get().front());
      }
    }
    if (kernel_.rows_are_contiguous) {
      const Team::Sums team = team_.scan(sums.back(), node.dtype);
      Value* before = add(carries_.front().get().front(), team.before);
      for (Value*& sum : sums) {
        sum = add(before, sum);
      }
      carries_.front().take({team.total});
    }
  }

  // Calls the body for each trip over this block's part of the row. All its threads make as many.
  void walk(std::span<const NodeId> needed, llvm::function_ref<void(std::span<Point>)> body) {
    if (schedule_.resident) {
      points_.preload(resident_, needed);
      body(resident_);
      return;
    }
    Value* trip = builder_.CreateNUWMul(team_.size(), thread_.index(schedule_.slots));
    Value* start = thread_.index(0);
    Value* stop = length_;
    if (split_ != nullptr) {
      Value* is_split = builder_.CreateIsNotNeg(split_->stage);
      const Carried part = thread_.values_when(is_split, [&] {
        Value* trips = thread_.divide_up(thread_.divide_up(length_, trip), split_->parts);
        Value* share = builder_.CreateNUWMul(trips, trip);
        Value* first = builder_.CreateNUWMul(split_->part, share);
        return Carried{first, builder_.CreateNUWAdd(first, share)};
      });
      start = part[0];
      stop = builder_.CreateSelect(
          builder_.CreateAnd(is_split, builder_.CreateICmpULT(part[1], length_)), part[1], length_);
    }
    thread_.loop(start, stop, trip, [&](Value* first) {
      std::vector<Point> slots = slots_from(first);
      points_.preload(slots, needed);
      body(slots);
    });
  }

  std::vector<Point> slots_from(Value* first) {
    const Carried extents = points_.extents(kernel_.kept_count, kernel_.extents.size());
    const std::int64_t length = known_integer(length_).value_or(-1);
    const std::int64_t trip = std::int64_t{schedule_.team} * schedule_.slots;
    std::vector<Point> slots;
    first = builder_.CreateNUWAdd(first, team_.member());
    for (std::int64_t slot = 0; slot < schedule_.slots; ++slot) {
      Value* index =
          builder_.CreateNUWAdd(first, builder_.CreateNUWMul(team_.size(), thread_.index(slot)));
      const bool is_full =
          trip > 0 && length > 0 && (slot + 1) * schedule_.team <= (length - 1) % trip + 1;
      Value* active = is_full
                          ? row_.active
                          : builder_.CreateAnd(builder_.CreateICmpULT(index, length_), row_.active);
      slots.push_back(
          points_.at(row_, kernel_.kept_count, thread_.split(index, divisors(extents)), active));
    }
    return slots;
  }

  // A resident row is split into coordinates even if it turns out to be empty.
  Carried divisors(Carried extents) {
    for (Value*& extent : extents) {
      if (schedule_.resident && !known_integer(extent)) {
        extent = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, extent, thread_.index(1));
      }
    }
    return extents;
  }

  Points& points_;
  const kernel::Kernel& kernel_;
  const GpuSchedule& schedule_;
  Thread& thread_;
  llvm::IRBuilder<>& builder_;
  Team& team_;
  const Split* split_;
  kernel::GpuPasses passes_;
  Value* item_;
  Point row_;
  Value* length_;
  std::vector<Point> resident_;
  std::vector<Accumulator> carries_;  // of a scan, by column
  std::size_t earlier_partials_ = 0;
};

}  // namespace

void emit_rows(Points& points, std::size_t next_word) {
  Thread& thread = points.thread;
  llvm::IRBuilder<>& builder = thread.builder;
  const GpuSchedule& schedule = points.schedule;
  Team team(
      thread, schedule,
      schedule.team == 0 ? thread.to_index(thread.word(next_word++)) : thread.index(schedule.team));
  const Point origin = points.origin();
  Value* items = points.count(0, points.kernel.kept_count);
  Value* blocks = team.blocks_for(items);
  const auto emit_block = [&](Value* block, const Split* split) {
    Value* item =
        builder.CreateNUWAdd(builder.CreateNUWMul(block, team.teams_in_block()), team.number());
    Value* active =
        schedule.team == schedule.threads ? builder.getTrue() : builder.CreateICmpULT(item, items);
    Row(points, team, origin, item, active, split).emit();
  };
  if (!schedule.splits) {
    thread.for_each_block(blocks, [&](Value* block) { emit_block(block, nullptr); });
    return;
  }
  Split split{thread.to_index(thread.word(next_word)), thread.word(next_word + 1),
              thread.address(next_word + 2)};
  // Only a grid of whole rows can be too large to launch.
  Value* count = builder.CreateSelect(builder.CreateIsNeg(split.stage), blocks, thread.grid_size());
  thread.for_each_block(count, [&](Value* block) {
    split.part = thread
                     .values_when(builder.CreateIsNotNeg(split.stage),
                                  [&] { return Carried{builder.CreateUDiv(block, blocks)}; })
                     .front();
    emit_block(builder.CreateSub(block, builder.CreateMul(split.part, blocks)), &split);
  });
}

void emit_serially(Thread& thread, const kernel::Kernel& kernel, Points::Arguments arguments) {
  const std::span<const ir::Size> extents(kernel.extents);
  const std::int64_t length =
      ir::product(extents.subspan(kernel.kept_count)).constant().value_or(0);
  const std::int64_t items = ir::product(extents.first(kernel.kept_count)).constant().value_or(0);
  const bool is_short = length > 0 && length <= max_written_out;
  const GpuSchedule schedule{.kind = GpuSchedule::Kind::rows,
                             .slots = is_short ? static_cast<int>(length) : 1,
                             .resident = is_short};
  Points points(thread, kernel, schedule, std::move(arguments));
  Team team(thread, schedule, thread.index(1));
  if (items > 0) {
    const Point origin = points.origin();
    const auto emit_item = [&](Value* item) {
      Row(points, team, origin, item, thread.builder.getTrue(), nullptr).emit();
    };
    if (items == 1) {
      emit_item(thread.index(0));
    } else {
      thread.loop(thread.index(0), thread.index(items), thread.index(1), emit_item);
    }
  }
}

void repeat(Thread& thread, std::int64_t count, llvm::function_ref<void(Value*)> body) {
  if (count > max_written_out) {
    thread.loop(thread.index(0), thread.index(count), thread.index(1), body);
    return;
  }
  for (std::int64_t index = 0; index < count; ++index) {
    body(thread.index(index));
  }
}

}  // namespace hostjit::jit::gpu
