#include "driver/tasks.hpp"

#include <utility>

#include "driver/machine.hpp"

namespace stand_in {
namespace {

void run(Task& task) {
  task.is_done = true;
  const Action action = std::exchange(task.action, {});
  if (!action || (task.context->fault && !task.is_bookkeeping)) {
    return;
  }
  try {
    action();
  } catch (const Failure& failure) {
    task.context->fault = failure;
    machine().report("faults", fmt::format("the device faulted: {}", failure.what()));
  }
}

}  // namespace

void finish(const TaskPointer& task) {
  if (!is_pending(task)) {
    return;
  }
  const Order order = machine().next_order(machine().waits);
  std::minstd_rand random(machine().waits);
  for (std::vector pending{task}; !pending.empty();) {
    const TaskPointer next = pending.back();
    std::vector<TaskPointer> earlier = std::exchange(next->after, {});
    if (earlier.empty()) {
      pending.pop_back();
      run(*next);
    }
    arrange(earlier, order, random);
    pending.insert(pending.end(), earlier.rbegin(), earlier.rend());
  }
}

bool poll(const TaskPointer& task) {
  if (is_pending(task) && task->polls++ >= machine().settings.patience) {
    finish(task);
  }
  return !is_pending(task);
}

}  // namespace stand_in
