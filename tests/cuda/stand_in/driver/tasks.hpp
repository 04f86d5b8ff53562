// Queued work, as a graph of tasks. Nothing runs until the host waits, and then only what the wait
// depends on, so work that nothing orders is as late as CUDA allows.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace stand_in {

struct Context;

// Empty if the task only orders others.
using Action = std::function<void()>;

struct Task {
  Context* context = nullptr;
  Action action;
  std::vector<std::shared_ptr<Task>> after;
  // Allocations and releases happen even after a fault.
  bool is_bookkeeping = false;
  bool is_done = false;
  std::int64_t polls = 0;
};

using TaskPointer = std::shared_ptr<Task>;

inline bool is_pending(const TaskPointer& task) { return task && !task->is_done; }

// Runs the task, which may be null, after all that it depends on.
void finish(const TaskPointer& task);

// Whether it is done. Asking often enough makes it so.
bool poll(const TaskPointer& task);

}  // namespace stand_in
