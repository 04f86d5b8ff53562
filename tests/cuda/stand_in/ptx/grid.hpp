// A running kernel. Blocks run one after another; within one, each thread runs until it has to wait
// for others, so nothing is ever in lockstep.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "memory.hpp"
#include "order.hpp"
#include "ptx/module.hpp"
#include "ptx/shared_memory.hpp"

namespace stand_in::ptx {

struct Launch {
  const Module* module;
  const Function* kernel;
  Extents grid;
  Extents block;
  std::size_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
};

// What the machine decides about one launch.
struct Conditions {
  Memory& memory;
  int device;
  Order order;
  std::uint32_t serial;
  // Each function's barrier of this number, counting from 1 in the text, does nothing.
  std::int64_t dropped_barrier;
  std::int64_t& barriers_dropped;
  std::int64_t& instructions;
};

// Throws a `Failure` that names the kernel, the line and the thread.
void run_kernel(const Launch& launch, const Conditions& conditions);

struct Frame {
  const Function* function = nullptr;
  const Instruction* next = nullptr;
  std::vector<Word> registers;
  std::size_t local_base = 0;
};

struct Grid;

struct Thread {
  enum class State : std::uint8_t { ready, at_warp_operation, at_barrier, exited };

  Frame frame;
  State state = State::ready;
  bool carry = false;
  std::uint32_t index = 0;
  Grid* grid = nullptr;
  std::vector<std::byte> local;
  std::vector<Frame> callers;

  std::uint32_t lane() const { return index % warp_size; }
  // The instruction that it runs, or waits at.
  const Instruction& current() const { return frame.next[-1]; }
};

// One thread's execution of one instruction.
struct Step {
  const Instruction& instruction;
  Thread& thread;

  Word& raw(std::size_t operand) const {
    return thread.frame.registers[instruction.operands[operand]];
  }
  Word value(std::size_t operand) const { return instruction.type.extend(raw(operand)); }
  std::int64_t signed_value(std::size_t operand) const {
    return static_cast<std::int64_t>(value(operand));
  }
  std::uint32_t word(std::size_t operand) const { return static_cast<std::uint32_t>(raw(operand)); }
  bool truth(std::size_t operand) const {
    return ((raw(operand) ^ (instruction.negated >> operand)) & 1) != 0;
  }
  // One lane of a float operand.
  double real(std::size_t operand, int lane = 0) const {
    const Format format = instruction.type.format();
    const double exact = decode(raw(operand) >> (lane * instruction.type.width), format);
    return instruction.flush ? flushed(exact, format) : exact;
  }
  void set(Word result) const { raw(0) = result; }
};

struct Warp {
  std::uint32_t live = 0;
  std::uint32_t waiting = 0;
};

struct Grid {
  const Launch& launch;
  const Conditions& conditions;
  SharedMemory shared;
  std::vector<Thread> threads;
  Extents block{};
  std::array<Warp, 32> warps{};
  std::size_t live = 0;
  std::size_t at_barrier = 0;
  // Those that the kernel has touched.
  std::vector<Allocation*> allocations{};
};

// Starts `function` in the thread's frame, whose registers are already its own.
void enter(Thread& thread, const Function& function);
void return_from_function(Step step);
// After a thread has stopped: lets go those who need wait no longer.
void release_waiting(Thread& stopped);
// The bits of a float result, after the instruction's `.sat`, rounding and `.ftz`.
Word float_result(const Instruction& instruction, double value);

}  // namespace stand_in::ptx
