// What threads do together: barriers, shuffles, votes and reductions over a warp. A thread stops at
// one, and the last to arrive, or to exit, completes it for all.
#include <algorithm>
#include <bit>
#include <span>

#include "failure.hpp"
#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

// In `Instruction::mode`, in the order of the modifiers that choose them.
enum Collective : std::uint16_t {
  shuffle_up,
  shuffle_down,
  shuffle_butterfly,
  shuffle_index,
  vote_all,
  vote_any,
  vote_uniform,
  vote_ballot,
  reduce_add,
  reduce_min,
  reduce_max,
  reduce_and,
  reduce_or,
  reduce_xor,
  match_any,
  warp_barrier,
  barrier_count,
  barrier_all,
  barrier_any,
  block_barrier,
};

// In `Instruction::secondary`: for a warp's operation the place of its mask, and for a block's
// barrier whether all threads must be at the same instruction.

Step step_of(Thread& thread) { return {thread.current(), thread}; }
std::uint32_t mask_of(Step step) { return step.word(step.instruction.secondary); }

bool is_dropped(Step step) {
  const Conditions& conditions = step.thread.grid->conditions;
  const bool dropped =
      step.instruction.offset != 0 && step.instruction.offset == conditions.dropped_barrier;
  conditions.barriers_dropped += dropped;
  return dropped;
}

void arrive_in_warp(Step step) {
  Thread& thread = step.thread;
  require((mask_of(step) >> thread.lane() & 1) != 0, "the lane is not in its own mask",
          Status::illegal_instruction);
  if (!is_dropped(step)) {
    thread.state = Thread::State::at_warp_operation;
    thread.grid->warps[thread.index / warp_size].waiting |= 1U << thread.lane();
  }
}

void arrive_in_block(Step step) {
  if (step.instruction.mode != block_barrier || !is_dropped(step)) {
    step.thread.state = Thread::State::at_barrier;
    ++step.thread.grid->at_barrier;
  }
}

// The lanes of one warp that take part in one operation.
struct Group {
  Thread* warp;
  std::uint32_t lanes;

  template <typename Visit>
  void each(Visit visit) const {
    for (std::uint32_t rest = lanes; rest != 0; rest &= rest - 1) {
      visit(step_of(warp[std::countr_zero(rest)]));
    }
  }
};

// The operands are the result, whether the source was in range, the value, the lane, and the
// bounds.
std::pair<int, bool> source_lane(Step step) {
  const auto lane = static_cast<int>(step.thread.lane());
  const auto operand = static_cast<int>(step.word(3) & 31);
  const auto segment = static_cast<int>(step.word(4) >> 8 & 31);
  const int bound = (lane & segment) | (static_cast<int>(step.word(4) & 31) & ~segment);
  const std::uint16_t mode = step.instruction.mode;
  const int source = mode == shuffle_up          ? lane - operand
                     : mode == shuffle_down      ? lane + operand
                     : mode == shuffle_butterfly ? lane ^ operand
                                                 : (lane & segment) | (operand & ~segment);
  const bool in_range = mode == shuffle_up ? source >= bound : source <= bound;
  return {in_range ? source : lane, in_range};
}

void shuffle(const Group& group) {
  std::array<Word, warp_size> values{};
  group.each([&](Step step) { values[step.thread.lane()] = step.raw(2); });
  group.each([&](Step step) {
    const auto [source, in_range] = source_lane(step);
    if ((group.lanes >> source & 1) == 0) {
      fail(
          Status::launch_failed,
          "the shuffle on line {} has lane {} read lane {}, which has exited or is not in the mask",
          step.instruction.line, step.thread.lane(), source);
    }
    step.set(values[source]);
    step.raw(1) = in_range;
  });
}

void vote(const Group& group, std::uint16_t mode) {
  std::uint32_t ballot = 0;
  group.each([&](Step step) { ballot |= std::uint32_t{step.truth(1)} << step.thread.lane(); });
  const Word result = mode == vote_all       ? ballot == group.lanes
                      : mode == vote_any     ? ballot != 0
                      : mode == vote_uniform ? ballot == 0 || ballot == group.lanes
                                             : ballot;
  group.each([&](Step step) { step.set(result); });
}

std::int64_t reduced(std::uint16_t mode, std::int64_t left, std::int64_t right) {
  return mode == reduce_add   ? left + right
         : mode == reduce_min ? std::min(left, right)
         : mode == reduce_max ? std::max(left, right)
         : mode == reduce_and ? left & right
         : mode == reduce_or  ? left | right
                              : left ^ right;
}

void reduce(const Group& group, std::uint16_t mode) {
  std::optional<std::int64_t> result;
  group.each([&](Step step) {
    result = result ? reduced(mode, *result, step.signed_value(1)) : step.signed_value(1);
  });
  group.each([&](Step step) { step.set(static_cast<Word>(*result)); });
}

void match(const Group& group) {
  std::array<Word, warp_size> equals{};
  group.each([&](Step step) {
    group.each([&](Step other) {
      equals[step.thread.lane()] |= Word{other.value(1) == step.value(1)} << other.thread.lane();
    });
  });
  group.each([&](Step step) { step.set(equals[step.thread.lane()]); });
}

void complete_in_warp(Thread& thread) {
  Grid& grid = *thread.grid;
  Warp& warp = grid.warps[thread.index / warp_size];
  const std::uint32_t mask = mask_of(step_of(thread));
  const std::uint16_t mode = thread.current().mode;
  const Group group{&thread - thread.lane(), mask & warp.live};
  bool agree = (group.lanes & ~warp.waiting) == 0;
  if (agree) {
    group.each([&](Step step) { agree &= step.instruction.mode == mode && mask_of(step) == mask; });
  }
  if (!agree) {
    return;
  }
  if (mode <= shuffle_index) {
    shuffle(group);
  } else if (mode <= vote_ballot) {
    vote(group, mode);
  } else if (mode <= reduce_xor) {
    reduce(group, mode);
  } else if (mode == match_any) {
    match(group);
  } else {
    grid.shared.pass_warp_barrier(thread.index / warp_size, group.lanes);
  }
  warp.waiting &= ~group.lanes;
  group.each([](Step step) { step.thread.state = Thread::State::ready; });
}

// The operands are the result, the barrier's number and the predicate.
void complete_in_block(Grid& grid) {
  const Step first =
      step_of(*std::ranges::find(grid.threads, Thread::State::at_barrier, &Thread::state));
  std::size_t count = 0;
  for (Thread& thread : grid.threads) {
    if (thread.state != Thread::State::at_barrier) {
      continue;
    }
    const Step step = step_of(thread);
    if (step.word(1) != first.word(1) || step.instruction.mode != first.instruction.mode ||
        (step.instruction.secondary != 0 && &step.instruction != &first.instruction)) {
      fail(Status::launch_failed, "divergence: threads wait at the barriers on lines {} and {}",
           first.instruction.line, step.instruction.line);
    }
    count += step.truth(2);
  }
  const std::uint16_t mode = first.instruction.mode;
  for (Thread& thread : grid.threads) {
    if (thread.state == Thread::State::at_barrier) {
      step_of(thread).set(mode == barrier_count ? count
                          : mode == barrier_all ? count == grid.live
                                                : count != 0);
      thread.state = Thread::State::ready;
    }
  }
  grid.at_barrier = 0;
  grid.shared.pass_block_barrier();
}

bool decode_in_warp(Statement& statement, int mode, std::uint16_t operands) {
  statement.instruction.mode = static_cast<std::uint16_t>(mode);
  statement.instruction.secondary = operands - 1;
  return statement.take("sync") && statement.decode_as(arrive_in_warp, operands);
}

bool decode_barrier(Statement& statement) {
  if (statement.take("warp")) {
    return decode_in_warp(statement, warp_barrier, 1);
  }
  statement.take("cta");
  statement.instruction.secondary = statement.take("aligned") || statement.name == "bar";
  if (statement.take("red")) {
    statement.instruction.mode = barrier_count + statement.need_one_of({"popc", "and", "or"});
    return statement.decode_as(arrive_in_block, 3);
  }
  statement.instruction.mode = block_barrier;
  statement.insert_operand(0, sink_register);
  return statement.take("sync") && statement.operand_count == 2 &&
         statement.decode_as(arrive_in_block, 2);
}

}  // namespace

void release_waiting(Thread& stopped) {
  Grid& grid = *stopped.grid;
  if (stopped.state == Thread::State::at_warp_operation) {
    complete_in_warp(stopped);
  } else if (stopped.state == Thread::State::exited) {
    const Group waiting{&stopped - stopped.lane(), grid.warps[stopped.index / warp_size].waiting};
    waiting.each([](Step step) {
      if (step.thread.state == Thread::State::at_warp_operation) {
        complete_in_warp(step.thread);
      }
    });
  }
  if (grid.at_barrier != 0 && grid.at_barrier == grid.live) {
    complete_in_block(grid);
  }
}

bool decode_collective(Statement& statement) {
  const std::string_view name = statement.name;
  if (name == "shfl") {
    if (statement.first_operand_size == 1) {
      statement.insert_operand(1, sink_register);
    }
    return decode_in_warp(statement, statement.need_one_of({"up", "down", "bfly", "idx"}), 6);
  }
  if (name == "vote") {
    return decode_in_warp(statement,
                          vote_all + statement.need_one_of({"all", "any", "uni", "ballot"}), 3);
  }
  if (name == "redux" && !statement.instruction.type.is_float()) {
    return decode_in_warp(
        statement, reduce_add + statement.need_one_of({"add", "min", "max", "and", "or", "xor"}),
        3);
  }
  if (name == "match") {
    return statement.take("any") && decode_in_warp(statement, match_any, 3);
  }
  if (name == "activemask") {
    return statement.decode_as([](Step step) { step.set(Word{1} << step.thread.lane()); }, 1);
  }
  return (name == "bar" || name == "barrier") && decode_barrier(statement);
}

}  // namespace stand_in::ptx
