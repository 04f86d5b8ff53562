#include "debug/profile.hpp"

#include <algorithm>

#include "runtime/cuda/queue.hpp"
#include "runtime/fork.hpp"

namespace hostjit {
namespace {

std::chrono::steady_clock::time_point once_idle(const runtime::Context& context) {
  if (context.gpu.queue != nullptr) {
    context.gpu.queue->wait();
  }
  return std::chrono::steady_clock::now();
}

OperationTime label_of(const ir::Operation& operation, OperationTime time = {}) {
  for (const ir::Operation* member : operation.members()) {
    if (member->opcode != ir::Opcode::yield) {
      time.operations += (time.operations.empty() ? "" : " ") + std::string(member->info().name);
      time.lines.push_back(member->location.line);
    }
  }
  return time;
}

}  // namespace

void Profile::Stopwatch::start(runtime::Context& context, std::uint32_t operation) {
  first_ = operation;
  start_ = once_idle(context);
}

void Profile::Stopwatch::end(runtime::Context& context, std::uint32_t operation,
                             const std::int64_t* /*words*/) {
  const std::chrono::duration<double> taken = once_idle(context) - start_;
  const ir::Operation& step = lowered_.operations()[operation];
  if (step.category() == ir::Category::memory) {
    return;
  }
  const runtime::ForkDelay delay;
  const std::scoped_lock lock(profile_.mutex_);
  const auto [position, added] = profile_.positions_.try_emplace(&step, profile_.times_.size());
  if (added) {
    profile_.times_.push_back(label_of(
        step, first_ == operation ? OperationTime() : label_of(lowered_.operations()[first_])));
  }
  OperationTime& time = profile_.times_[position->second];
  ++time.runs;
  time.seconds += taken.count();
}

std::vector<OperationTime> Profile::times() const {
  const runtime::ForkDelay delay;
  const std::scoped_lock lock(mutex_);
  std::vector<OperationTime> sorted = times_;
  std::ranges::sort(sorted, std::greater(), &OperationTime::seconds);
  return sorted;
}

}  // namespace hostjit
