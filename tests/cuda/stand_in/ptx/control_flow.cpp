// Branches, calls, and the moves and selections that work on any type.
#include <cstring>
#include <utility>

#include "failure.hpp"
#include "ptx/grid.hpp"
#include "ptx/statement.hpp"

namespace stand_in::ptx {
namespace {

constexpr std::size_t deepest_call = 256;

void jump(Frame& frame, Word position) { frame.next = &frame.function->code[position]; }

void branch_by_index(Step step) {
  Frame& frame = step.thread.frame;
  const std::vector<Register>& table = frame.function->branch_tables.at(step.raw(1));
  require(step.word(0) < table.size(), "the index of brx is out of range",
          Status::illegal_instruction);
  jump(frame, frame.registers[table[step.word(0)]]);
}

void copy_slots(Thread& thread, const Frame& from, const std::vector<Slot>& sources,
                const Frame& to, const std::vector<Slot>& targets) {
  for (std::size_t index = 0; index < sources.size(); ++index) {
    std::memcpy(&thread.local[to.local_base + targets[index].offset],
                &thread.local[from.local_base + sources[index].offset], sources[index].size);
  }
}

const Call& call_at(const Frame& frame) { return frame.function->calls[frame.next[-1].offset]; }

void call_function(Step step) {
  Thread& thread = step.thread;
  require(thread.callers.size() < deepest_call, "the stack overflows", Status::illegal_address);
  const Call& call = call_at(thread.frame);
  const Function& callee = thread.grid->launch.module->functions[call.callee];
  thread.callers.push_back(std::exchange(thread.frame, {.registers = callee.registers}));
  enter(thread, callee);
  copy_slots(thread, thread.callers.back(), call.arguments, thread.frame, callee.parameters);
}

Type piece_of(const Instruction& instruction) {
  return {.width = static_cast<std::uint8_t>(instruction.type.width / instruction.count)};
}

void pack(Step step) {
  const Type piece = piece_of(step.instruction);
  Word packed = 0;
  for (std::size_t index = 0; index < step.instruction.count; ++index) {
    packed |= piece.extend(step.raw(1 + index)) << (index * piece.width);
  }
  step.set(packed);
}

void unpack(Step step) {
  const Word packed = step.raw(step.instruction.count);
  for (std::size_t index = 0; index < step.instruction.count; ++index) {
    step.raw(index) = packed >> (index * piece_of(step.instruction).width);
  }
}

void do_nothing(Step /*step*/) {}

constexpr Row rows[] = {
    {"mov", 2, [](Step step) { step.set(step.raw(1)); }},
    {"selp", 4, [](Step step) { step.set(step.raw(step.truth(3) ? 1 : 2)); }},
    {"bra", 1, [](Step step) { jump(step.thread.frame, step.raw(0)); }},
    {"brx.idx", 2, branch_by_index},
    {"call", 0, call_function},
    {"ret", 0, return_from_function},
    {"exit", 0, [](Step step) { step.thread.state = Thread::State::exited; }},
    {"trap", 0, [](Step /*step*/) { fail(Status::launch_failed, "trap"); }},
    {"nanosleep", 1, do_nothing},
};

}  // namespace

void return_from_function(Step step) {
  Thread& thread = step.thread;
  if (thread.callers.empty()) {
    thread.state = Thread::State::exited;
    return;
  }
  Frame& caller = thread.callers.back();
  copy_slots(thread, thread.frame, thread.frame.function->results, caller, call_at(caller).results);
  thread.local.resize(caller.local_base + caller.function->frame_bytes);
  thread.frame = std::move(caller);
  thread.callers.pop_back();
}

bool decode_control(Statement& statement) {
  if (statement.name == "mov" && (statement.operand_count == 3 || statement.operand_count == 5)) {
    statement.instruction.count = static_cast<std::uint8_t>(statement.operand_count - 1);
    return statement.decode_as(statement.first_operand_size == 1 ? pack : unpack,
                               statement.operand_count);
  }
  if (statement.name == "fence" || statement.name == "membar") {
    // One thread runs at a time, so every access is already in order.
    statement.take_one_of({"sc", "acq_rel", "acquire", "release"});
    statement.need_one_of({"cta", "cluster", "gpu", "gl", "sys"});
    return statement.decode_as(do_nothing, 0);
  }
  if (!statement.take_row(rows)) {
    return false;
  }
  statement.take("uni");
  return true;
}

}  // namespace stand_in::ptx
