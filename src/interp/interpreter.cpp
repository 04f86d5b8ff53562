#include "interp/interpreter.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <new>

#include "analysis/streams.hpp"
#include "base/panels.hpp"
#include "hostjit/error.hpp"
#include "interp/external.hpp"
#include "interp/frame.hpp"
#include "interp/lanes.hpp"
#include "interp/memory.hpp"
#include "interp/ranks.hpp"
#include "interp/step.hpp"
#include "ir/groups.hpp"
#include "runtime/fork.hpp"

namespace hostjit::interp {
namespace {

using ir::Opcode;
using Data = std::vector<Datum>;

// Of operands; about a millisecond.
constexpr std::int64_t elements_between_polls = 1 << 15;

// Gives the exception in flight its place.
[[noreturn]] void rethrow_at(const ir::Function& function, ir::Location location) {
  const ir::Source& source = *function.source();
  try {
    throw;
  } catch (const Failure& error) {
    throw RunError(source.render(location, error.what()));
  } catch (const ir::SizeError& error) {
    throw RunError(source.render(location, error.what()));
  } catch (const std::bad_alloc&) {
    throw RunError(source.render(location, "out of memory"));
  } catch (const std::length_error&) {
    throw RunError(source.render(location, "out of memory"));
  } catch (const std::logic_error& error) {
    throw std::logic_error(source.render(location, error.what(), "internal error"));
  }
}

bool reads_elements(const ir::Operation& operation) {
  return operation.info().computes() || operation.opcode == Opcode::reshape ||
         operation.opcode == Opcode::item || operation.opcode == Opcode::load;
}

bool is_scalar_arithmetic(const ir::Operation& operation) {
  return operation.category() == ir::Category::elementwise && operation.results.size() == 1 &&
         !operation.result()->type.is_tensor;
}

std::string message_of(const ir::Operation& assertion) {
  return assertion.get<std::string>("message", "an assertion failed");
}

class Machine final : public Surroundings {
 public:
  Machine(const ir::Function& function, const Settings& settings, Memory& memory, Frame& frame)
      : function_(function), settings_(settings), memory_(memory), frame_(frame) {}

  Data call(std::span<const Datum> arguments) {
    try {
      define_parameters(arguments);
      for (const ir::Requirement* requirement : ir::entry_requirements(function_)) {
        if (const std::optional<std::string> message = frame_.violation(*requirement)) {
          throw ArgumentError(*message);
        }
      }
      if (settings_.follow_plan) {
        open_arena();
      }
      Data results;
      run_scope(function_.body(), results);
      memory_.hand_over(results);
      return results;
    } catch (const std::exception&) {
      rethrow_at(function_, location_);
    }
  }

  std::optional<std::string> failed_precondition(std::span<const Datum> arguments) {
    define_parameters(arguments);
    const auto is_violated = [&](const ir::Requirement& each) {
      return frame_.violation(each).has_value();
    };
    if (std::ranges::any_of(function_.requirements(), is_violated)) {
      return std::nullopt;
    }
    for (const ir::Operation* operation : function_.body().operations) {
      if (operation->opcode == Opcode::assert_) {
        if (!std::get<bool>(frame_.get(*operation->operands[0]))) {
          return function_.source()->render(operation->location, message_of(*operation));
        }
      } else if (is_scalar_arithmetic(*operation)) {
        run_simple(*operation);
      } else {
        break;
      }
    }
    return std::nullopt;
  }

  std::int64_t value_of(ir::Size size) const override { return frame_.value_of(size); }

  Tensor new_tensor(const ir::Operation& operation, DType dtype, Extents shape) override {
    const ir::Operation* parent = operation.parent->parent;
    const bool is_fused = parent != nullptr && ir::is_group(parent->opcode);
    return is_fused || !operation.outs.empty() ? memory_.scratch(dtype, shape)
                                               : memory_.counted(dtype, shape);
  }

 private:
  void define_parameters(std::span<const Datum> arguments) {
    for (std::size_t position = 0; position < arguments.size(); ++position) {
      const ir::Parameter& parameter = function_.parameters()[position];
      const auto* tensor = std::get_if<Tensor>(&arguments[position]);
      location_ = parameter.location;
      frame_.define(*parameter.value, tensor != nullptr ? memory_.argument(*tensor, parameter.inout)
                                                        : arguments[position]);
    }
  }

  bool is_planned(const ir::Operation& operation) const {
    return settings_.follow_plan && operation.opcode == Opcode::alloc &&
           operation.find<ir::Size>("offset") != nullptr;
  }

  // Where run number `run` of a planned `alloc` starts.
  std::int64_t planned_offset(const Step& step, std::int64_t run) const {
    const ir::Size bytes =
        Memory::padded_bytes(step.operation.made_type().dtype, step.declared_shape());
    return value_of(bytes * run + step.size("offset"));
  }

  void open_arena() {
    std::int64_t bytes = 0;
    for (const ir::Operation& operation : function_.operations()) {
      // The other sizes of an empty buffer need not be known at entry.
      if (!is_planned(operation) || operation.made_type().bytes() == 0) {
        continue;
      }
      try {
        const std::int64_t end =
            planned_offset({operation, {}, *this}, operation.integer("copies", 1));
        location_ = end > bytes ? operation.location : location_;
        bytes = std::max(bytes, end);
      } catch (const ir::SizeError&) {
        // It needs no room: the call fails if it reaches the operation.
        continue;
      }
    }
    memory_.open_arena(bytes);
  }

  // `data` holds the block's carried arguments, and then the operands of its terminator.
  void run_block(const ir::Block& block, Data& data) {
    define_all(std::span(block.arguments).last(data.size()), data);
    for (const ir::Operation* operation : block.operations) {
      location_ = operation->location;
      for (const ir::Requirement& requirement : operation->requirements) {
        if (const std::optional<std::string> message = frame_.violation(requirement)) {
          throw RunError(*message);
        }
      }
      if (!ordered_.empty() && operation == ordered_.front() &&
          !trip_->overlap.await_turn(trip_->number)) {
        throw Failure("an earlier iteration has failed");
      }
      if (operation == &block.terminator()) {
        gather(operation->operands, data);
      } else if (operation->blocks.empty()) {
        run_simple(*operation);
      } else {
        run_region(*operation);
      }
      if (!ordered_.empty() && operation == ordered_.back()) {
        trip_->overlap.pass_turn(trip_->number);
      }
      if (settings_.observer != nullptr) {
        (*settings_.observer)(*operation, frame_);
      }
      frame_.drop_after(*operation);
    }
  }

  // A block that ends the allocas made in it.
  void run_scope(const ir::Block& block, Data& data) {
    const std::size_t depth = memory_.stack_depth();
    run_block(block, data);
    memory_.unwind_stack(depth);
  }

  void gather(std::span<const ir::Value* const> values, Data& data) const {
    data.clear();
    for (const ir::Value* value : values) {
      data.push_back(frame_.get(*value));
    }
  }

  // Empties `data`. One value's type may name a size of another.
  void define_all(std::span<const ir::Value* const> values, Data& data) {
    for (std::size_t position = 0; position < values.size(); ++position) {
      frame_.define(*values[position], std::move(data[position]));
    }
    data.clear();
    for (const ir::Value* value : values) {
      frame_.check_type(*value);
    }
  }

  void define(const ir::Operation& operation, Datum datum) {
    frame_.define(*operation.result(), std::move(datum));
    frame_.check_type(*operation.result());
  }

  void write(const Tensor& tensor, const ir::Value& out) {
    const Tensor destination = std::get<Tensor>(frame_.get(out));
    Memory::check_writable(destination);
    copy_elements(tensor, destination);
  }

  void run_simple(const ir::Operation& operation) {
    gather(operation.operands, operands_);
    const Step step{operation, operands_, *this};
    switch (operation.opcode) {
      case Opcode::constant:
        define(operation, memory_.constant(*operation.weight));
        break;
      case Opcode::alloc:
      case Opcode::alloca:
        define(operation, allocate(step));
        break;
      case Opcode::retain:
        Memory::retain(step.tensor(0));
        define(operation, step.tensor(0));
        break;
      case Opcode::dealloc:
        Memory::release(step.tensor(0));
        break;
      case Opcode::store:
        Memory::check_writable(step.tensor(0));
        write_element(step.tensor(0).dtype(),
                      element_address(step.tensor(0), step.operands.subspan(2)),
                      number_of(step.operands[1]));
        break;
      case Opcode::scatter:
        scatter(step);
        break;
      case Opcode::assert_:
        if (!std::get<bool>(step.operands[0])) {
          throw Failure(message_of(operation));
        }
        break;
      case Opcode::call:
      case Opcode::launch:
        call_external(step);
        break;
      default:
        compute(step);
    }
    operands_.clear();
  }

  // The values and the indices are read first, since they may overlap the target.
  void scatter(const Step& step) {
    Memory::check_writable(step.tensor(0));
    for (Datum& operand : std::span(operands_).subspan(1)) {
      const Tensor given = std::get<Tensor>(operand);
      Memory::check_readable(given);
      operand = memory_.scratch(given.dtype(), given.shape());
      copy_elements(given, std::get<Tensor>(operand));
    }
    put_values(step, step.tensor(0));
  }

  void call_external(const Step& step) {
    Data outs;
    gather(step.operation.outs, outs);
    Data results = perform_call(step, outs, memory_, settings_.host);
    define_all(step.operation.results, results);
  }

  void poll(const ir::Operation& operation) const {
    const auto look = [&] {
      if (settings_.host != nullptr) {
        settings_.host->poll(operation.location);
      }
    };
    if (trip_ == nullptr) {
      return look();
    }
    const std::scoped_lock lock(trip_->overlap.caller_mutex());
    trip_->overlap.poll(trip_->number, look);
  }

  void compute(const Step& step) {
    const ir::Operation& operation = step.operation;
    for (const Datum& operand : step.operands) {
      if (std::holds_alternative<Tensor>(operand) && reads_elements(operation)) {
        Memory::check_readable(std::get<Tensor>(operand));
      }
    }
    if (is_collective(operation) && phase_of(operation) == ir::Phase::wait) {
      return;
    }
    if (unpolled_elements_ >= elements_between_polls) {
      unpolled_elements_ = 0;
      poll(operation);
    }
    for (const Datum& operand : step.operands) {
      if (const auto* tensor = std::get_if<Tensor>(&operand)) {
        unpolled_elements_ += std::min(tensor->element_count(), elements_between_polls);
      }
    }
    Datum value =
        uses_ranks(operation) ? perform_on_ranks(step, memory_, settings_.host) : perform(step);
    if (operation.outs.empty()) {
      define(operation, std::move(value));
    } else {
      write(std::get<Tensor>(value), *operation.outs.front());
    }
  }

  Tensor allocate(const Step& step) {
    const Shape shape = step.declared_shape();
    const auto* written_order = step.operation.find<std::vector<ir::Size>>("order");
    if (written_order == nullptr) {
      return allocate_row_major(step, shape);
    }
    const Shape order = dims_from_front(*written_order);
    Shape stored_shape;
    Shape inverse(order.size());
    for (const std::int64_t dim : order) {
      inverse[static_cast<std::size_t>(dim)] = std::ssize(stored_shape);
      stored_shape.push_back(shape[static_cast<std::size_t>(dim)]);
    }
    return permuted(allocate_row_major(step, stored_shape), inverse);
  }

  Tensor allocate_row_major(const Step& step, Extents shape) {
    const ir::Operation& operation = step.operation;
    const DType dtype = operation.made_type().dtype;
    if (operation.opcode == Opcode::alloca) {
      return memory_.on_stack(dtype, shape);
    }
    if (!is_planned(operation)) {
      return memory_.counted(dtype, shape);
    }
    const std::int64_t copy = runs_[operation.id]++ % operation.integer("copies", 1);
    return memory_.in_arena(dtype, shape, planned_offset(step, copy));
  }

  void run_region(const ir::Operation& operation) {
    Data data;
    switch (operation.opcode) {
      case Opcode::if_: {
        const std::size_t branch = std::get<bool>(frame_.get(*operation.operands[0])) ? 0 : 1;
        run_block(*operation.blocks.at(branch), data);
        break;
      }
      case Opcode::for_:
        run_for(operation, data);
        break;
      case Opcode::while_:
        run_while(operation, data);
        break;
      case Opcode::fused:
      case Opcode::lane0:
        run_fused(operation, data);
        break;
      default:
        run_scope(*operation.blocks[0], data);
    }
    define_all(operation.results, data);
  }

  void run_for(const ir::Operation& operation, Data& carried) {
    const auto bound = [&](std::size_t position) {
      return std::get<std::int64_t>(frame_.get(*operation.operands[position]));
    };
    const std::int64_t stop = bound(1);
    const std::int64_t step = bound(2);
    if (step == 0) {
      throw Failure("the step of a loop is zero");
    }
    const ir::Block& body = *operation.blocks[0];
    if (can_overlap(operation)) {
      return run_overlapped(operation, bound(0), stop, step);
    }
    gather(operation.initial_values(), carried);
    for (std::int64_t index = bound(0); step > 0 ? index < stop : index > stop;) {
      frame_.define(*body.arguments[0], index);
      run_scope(body, carried);
      poll(operation);
      if (__builtin_add_overflow(index, step, &index)) {
        break;
      }
    }
  }

  bool can_overlap(const ir::Operation& loop) {
    if (!analysis::is_stream_loop(loop) || trip_ != nullptr) {
      return false;
    }
    const auto [entry, added] = overlaps_.try_emplace(loop.id);
    if (added) {
      // The analysis locks the function's sizes.
      const runtime::ForkDelay delay;
      entry->second = analysis::can_overlap(function_, analysis::Aliases(function_), loop);
    }
    return entry->second;
  }

  // In unsigned arithmetic, which holds the distance between any two bounds.
  void run_overlapped(const ir::Operation& loop, std::int64_t start, std::int64_t stop,
                      std::int64_t step) {
    const auto first = static_cast<std::uint64_t>(start);
    const auto last = static_cast<std::uint64_t>(stop);
    const auto stride = static_cast<std::uint64_t>(step);
    std::uint64_t trips = 0;
    if (step > 0 ? start < stop : start > stop) {
      trips = (step > 0 ? (last - first - 1) / stride : (first - last - 1) / -stride) + 1;
    }
    const auto ordered = analysis::ordered_part(function_, loop);
    run_in_lanes(settings_, memory_, frame_, trips, [&](const Trip& trip) {
      Machine lane(function_, trip.settings, trip.memory, trip.frame);
      lane.trip_ = &trip;
      lane.ordered_ = ordered;
      try {
        Data nothing;
        trip.frame.define(*loop.blocks[0]->arguments[0],
                          static_cast<std::int64_t>(first + trip.number * stride));
        lane.run_scope(*loop.blocks[0], nothing);
        lane.poll(loop);
      } catch (const std::exception&) {
        rethrow_at(function_, lane.location_);
      }
    });
  }

  void run_while(const ir::Operation& operation, Data& carried) {
    gather(operation.initial_values(), carried);
    Data verdict;
    while (true) {
      verdict = carried;
      run_scope(*operation.blocks[0], verdict);
      if (!std::get<bool>(verdict[0])) {
        return;
      }
      run_scope(*operation.blocks[1], carried);
      poll(operation);
    }
  }

  void run_fused(const ir::Operation& operation, Data& data) {
    run_block(*operation.blocks[0], data);
    location_ = operation.location;
    for (std::size_t position = 0; position < operation.results.size(); ++position) {
      const Tensor yielded = std::get<Tensor>(data[position]);
      data[position] = memory_.counted(yielded.dtype(), yielded.shape());
      copy_elements(yielded, std::get<Tensor>(data[position]));
    }
    for (std::size_t position = 0; position < operation.outs.size(); ++position) {
      write(std::get<Tensor>(data[position]), *operation.outs[position]);
    }
  }

  const ir::Function& function_;
  const Settings& settings_;
  Memory& memory_;
  Frame& frame_;
  std::map<std::uint32_t, std::int64_t> runs_;  // of each planned `alloc`, by id
  std::map<std::uint32_t, bool> overlaps_;      // whether each `stream_for` can, by id
  // In a lane: its trip, and what that must do in its turn.
  const Trip* trip_ = nullptr;
  std::span<const ir::Operation* const> ordered_;
  Data operands_;
  std::int64_t unpolled_elements_ = 0;
  ir::Location location_;
};

// For an operation on its own.
class NoRun final : public Surroundings {
 public:
  std::int64_t value_of(ir::Size size) const override {
    return ir::evaluate(size, [](ir::SymbolId) -> std::int64_t {
      throw std::logic_error("an operation with symbols is evaluated outside a run");
    });
  }

  Tensor new_tensor(const ir::Operation& /*operation*/, DType dtype, Extents shape) override {
    return memory != nullptr ? memory->allocate(dtype, shape) : Tensor::empty(dtype, shape);
  }

  PanelMemory* memory = nullptr;
};

}  // namespace

std::vector<Datum> run(const ir::Function& function, std::span<const Datum> arguments,
                       const Settings& settings, Stats& stats) {
  const Memory::Balance balance = std::make_shared<std::atomic<std::int64_t>>();
  try {
    Memory memory(settings, balance);
    try {
      Data results = [&] {
        Frame frame(function);
        return Machine(function, settings, memory, frame).call(arguments);
      }();
      memory.report(stats);
      return results;
    } catch (...) {
      memory.report(stats);
      throw;
    }
  } catch (...) {
    // A failed call skips its deallocs, so what counts is what the allocator has not got back.
    stats.live_bytes = *balance;
    throw;
  }
}

std::optional<std::string> failed_precondition(const ir::Function& function,
                                               std::span<const Datum> arguments) {
  const Settings settings;
  Memory memory(settings, std::make_shared<std::atomic<std::int64_t>>());
  Frame frame(function);
  try {
    return Machine(function, settings, memory, frame).failed_precondition(arguments);
  } catch (const Failure&) {
    return std::nullopt;
  } catch (const ir::SizeError&) {
    return std::nullopt;
  }
}

std::optional<Datum> literal(const ir::Value& value) {
  if (!value.immediate) {
    return std::nullopt;
  }
  if (const auto* size = std::get_if<ir::Size>(&*value.immediate)) {
    return size->is_constant() ? std::optional<Datum>(*size->constant()) : std::nullopt;
  }
  const auto* real = std::get_if<double>(&*value.immediate);
  return real != nullptr ? Datum(*real) : Datum(std::get<bool>(*value.immediate));
}

Datum evaluate(const ir::Function& function, const ir::Operation& operation,
               std::span<const Datum> operands, PanelMemory* memory) {
  if (operation.opcode == Opcode::constant) {
    return operation.weight->peek();
  }
  try {
    NoRun surroundings;
    surroundings.memory = memory;
    for (const ir::Requirement& requirement : operation.requirements) {
      const std::int64_t left = surroundings.value_of(requirement.left);
      const std::int64_t right = surroundings.value_of(requirement.right);
      if (!holds(requirement, left, right)) {
        throw Failure(requirement.explain(left, right));
      }
    }
    return perform({operation, operands, surroundings});
  } catch (const std::exception&) {
    rethrow_at(function, operation.location);
  }
}

}  // namespace hostjit::interp
