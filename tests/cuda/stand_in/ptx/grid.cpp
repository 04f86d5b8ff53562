#include "ptx/grid.hpp"

#include <numeric>
#include <utility>

#include "failure.hpp"

namespace stand_in::ptx {
namespace {

// A thread that spins must let the others run.
constexpr std::int64_t long_turn = 1 << 20;
constexpr std::int64_t short_turn = 400;
constexpr std::int64_t most_instructions_in_block = std::int64_t{1} << 33;
constexpr std::size_t frame_alignment = 256;

std::uint64_t volume(const Extents& extents) {
  return std::uint64_t{extents[0]} * extents[1] * extents[2];
}

Extents coordinates(std::uint64_t index, const Extents& extents) {
  if (index < extents[0]) {
    return {static_cast<std::uint32_t>(index), 0, 0};
  }
  return {static_cast<std::uint32_t>(index % extents[0]),
          static_cast<std::uint32_t>(index / extents[0] % extents[1]),
          static_cast<std::uint32_t>(index / extents[0] / extents[1])};
}

Word value_of(const Preset& preset, const Thread& thread) {
  const Launch& launch = thread.grid->launch;
  switch (preset.kind) {
    case Preset::Kind::thread:
      return coordinates(thread.index, launch.block)[preset.index];
    case Preset::Kind::block_size:
      return launch.block[preset.index];
    case Preset::Kind::block:
      return thread.grid->block[preset.index];
    case Preset::Kind::grid_size:
      return launch.grid[preset.index];
    case Preset::Kind::lane:
      return thread.lane();
    case Preset::Kind::warp:
      return thread.index / warp_size;
    case Preset::Kind::lanes_below:
      return (1U << thread.lane()) - 1;
    case Preset::Kind::dynamic_shared_size:
      return launch.dynamic_shared_bytes;
    case Preset::Kind::shared_variable:
      return first_shared + launch.kernel->shared_offsets[preset.index];
    case Preset::Kind::local_variable:
      break;
  }
  return first_local + thread.frame.local_base + preset.index;
}

class Scheduler {
 public:
  Scheduler(const Launch& launch, const Conditions& conditions)
      : grid_{launch, conditions,
              SharedMemory(launch.kernel->dynamic_shared_offset + launch.dynamic_shared_bytes,
                           volume(launch.block)),
              std::vector<Thread>(volume(launch.block))},
        turns_(grid_.threads.size()),
        random_(conditions.serial) {
    std::iota(turns_.begin(), turns_.end(), 0);
    arrange(turns_, conditions.order, random_);
  }

  void run() {
    // Stepping by a number coprime to the count visits every block once, with no list of them.
    const std::uint64_t blocks = volume(grid_.launch.grid);
    const Order order = grid_.conditions.order;
    std::uint64_t step = order == Order::forward    ? 1
                         : order == Order::backward ? blocks - 1
                                                    : random_() % blocks;
    while (std::gcd(step, blocks) != 1) {
      ++step;
    }
    std::uint64_t block = order == Order::forward ? 0 : step % blocks;
    for (std::uint64_t done = 0; done < blocks; ++done, block = (block + step) % blocks) {
      start_block(block);
      run_block();
    }
  }

 private:
  void start_block(std::uint64_t block) {
    grid_.block = coordinates(block, grid_.launch.grid);
    grid_.shared.start_block();
    grid_.live = 0;
    for (Thread& thread : grid_.threads) {
      thread.grid = &grid_;
      thread.index = static_cast<std::uint32_t>(grid_.live++);
      thread.state = Thread::State::ready;
      grid_.warps[thread.index / warp_size].live |= 1U << thread.lane();
    }
  }

  void run_block() {
    const std::int64_t limit = grid_.conditions.instructions + most_instructions_in_block;
    while (grid_.live != 0) {
      const std::int64_t before = grid_.conditions.instructions;
      for (const std::uint32_t index : turns_) {
        if (grid_.threads[index].state == Thread::State::ready) {
          take_turn(grid_.threads[index]);
        }
      }
      if (grid_.conditions.instructions == before) {
        report_deadlock();
      }
      if (grid_.conditions.instructions > limit) {
        fail(Status::launch_timeout, "{} does not end", grid_.launch.kernel->name);
      }
    }
  }

  // Registers pass from a thread that has exited to one that starts: their constants still hold.
  void start(Thread& thread) {
    if (spare_registers_.empty()) {
      thread.frame.registers = grid_.launch.kernel->registers;
    } else {
      thread.frame.registers = std::move(spare_registers_.back());
      spare_registers_.pop_back();
    }
    thread.local.clear();
    enter(thread, *grid_.launch.kernel);
  }

  void retire(Thread& thread) {
    Frame& outermost = thread.callers.empty() ? thread.frame : thread.callers.front();
    spare_registers_.push_back(std::move(outermost.registers));
    thread.callers.clear();
    thread.frame.function = nullptr;
    grid_.warps[thread.index / warp_size].live &= ~(1U << thread.lane());
    --grid_.live;
  }

  void take_turn(Thread& thread) {
    if (thread.frame.function == nullptr) {
      start(thread);
    }
    const std::int64_t length = grid_.conditions.order == Order::shuffled
                                    ? 1 + static_cast<std::int64_t>(random_() % short_turn)
                                    : long_turn;
    try {
      std::int64_t count = 0;
      for (; count < length && thread.state == Thread::State::ready; ++count) {
        const Instruction& instruction = *thread.frame.next++;
        if (thread.frame.registers[instruction.guard] != instruction.skip_if) {
          instruction.run({instruction, thread});
        }
      }
      grid_.conditions.instructions += count;
      if (thread.state == Thread::State::exited) {
        retire(thread);
      }
      release_waiting(thread);
    } catch (const Failure& failure) {
      report(thread, failure.status, failure.what());
    }
  }

  [[noreturn]] void report(const Thread& thread, Status status, const char* message) const {
    fail(status, "{}, line {}, block ({}, {}, {}), thread {}: {}", grid_.launch.kernel->name,
         thread.current().line, grid_.block[0], grid_.block[1], grid_.block[2], thread.index,
         message);
  }

  void report_deadlock() const {
    for (const Thread& thread : grid_.threads) {
      if (thread.state == Thread::State::at_warp_operation) {
        report(thread, Status::launch_failed,
               "divergence: it waits for lanes that wait somewhere else");
      }
    }
    fail(Status::launch_failed, "{} waits for ever", grid_.launch.kernel->name);
  }

  Grid grid_;
  std::vector<std::uint32_t> turns_;
  std::minstd_rand random_;
  std::vector<std::vector<Word>> spare_registers_;
};

}  // namespace

void enter(Thread& thread, const Function& function) {
  Frame& frame = thread.frame;
  frame.function = &function;
  frame.next = function.code.data();
  frame.local_base = (thread.local.size() + frame_alignment - 1) & ~(frame_alignment - 1);
  thread.local.resize(frame.local_base + function.frame_bytes);
  fill_with_garbage(std::span(thread.local).subspan(frame.local_base));
  for (const Preset& preset : function.presets) {
    frame.registers[preset.target] = value_of(preset, thread);
  }
}

void run_kernel(const Launch& launch, const Conditions& conditions) {
  Scheduler(launch, conditions).run();
}

}  // namespace stand_in::ptx
