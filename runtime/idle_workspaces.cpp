#include "runtime/idle_workspaces.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <vector>

namespace hostjit::runtime {
namespace {

using Workspaces = std::vector<std::unique_ptr<Workspace>>;

constexpr std::size_t max_idle_workspaces = 256;

// A short call would spend much of its time on the pool's lock, so a thread first tries a slot that
// few others share. Slots hold only small workspaces, whose memory is the C library's.
constexpr std::size_t slot_count = 64;
constexpr std::int64_t max_slot_bytes = std::int64_t{64} << 10;

struct alignas(64) Slot {
  std::atomic<Workspace*> workspace = nullptr;

  std::unique_ptr<Workspace> exchange(std::unique_ptr<Workspace> next) {
    return std::unique_ptr<Workspace>(workspace.exchange(next.release()));
  }
};

struct Idle {
  std::array<Slot, slot_count> slots;
  std::atomic<std::size_t> threads = 0;
  std::mutex mutex;
  Workspaces workspaces;  // the longest idle first
  std::int64_t bytes = 0;
};

// Never destroyed: calls may still end while the process exits.
Idle& idle() {
  static Idle& instance = *new Idle;
  return instance;
}

Slot& own_slot() {
  thread_local Slot& slot = idle().slots[idle().threads++ % slot_count];
  return slot;
}

// They are destroyed outside the lock, since that calls the embedder's allocator.
template <typename Predicate>
std::int64_t release_if(const Predicate& unwanted) {
  Workspaces released;
  std::int64_t bytes = 0;
  const std::scoped_lock lock(idle().mutex);
  for (std::unique_ptr<Workspace>& workspace : idle().workspaces) {
    if (unwanted(*workspace)) {
      bytes += workspace->idle_bytes();
      released.push_back(std::move(workspace));
    }
  }
  std::erase(idle().workspaces, nullptr);
  idle().bytes -= bytes;
  return bytes;
}

}  // namespace

std::unique_ptr<Workspace> take_workspace(const std::shared_ptr<Allocator>& allocator) {
  if (std::unique_ptr<Workspace> own = allocator == nullptr ? own_slot().exchange({}) : nullptr) {
    return own;
  }
  Idle& pool = idle();
  const std::scoped_lock lock(pool.mutex);
  const auto found =
      std::find_if(pool.workspaces.rbegin(), pool.workspaces.rend(),
                   [&](const auto& each) { return each->allocator() == allocator.get(); });
  if (found == pool.workspaces.rend()) {
    return std::make_unique<Workspace>(allocator);
  }
  std::unique_ptr<Workspace> workspace = std::move(*found);
  pool.workspaces.erase(std::next(found).base());
  pool.bytes -= workspace->idle_bytes();
  return workspace;
}

void keep_workspace(std::unique_ptr<Workspace> workspace) {
  if (workspace->allocator() == nullptr && workspace->idle_bytes() <= max_slot_bytes) {
    workspace = own_slot().exchange(std::move(workspace));
  }
  if (workspace == nullptr || workspace->idle_bytes() > idle_byte_cap) {
    return;
  }
  Idle& pool = idle();
  Workspaces released;
  const std::scoped_lock lock(pool.mutex);
  pool.bytes += workspace->idle_bytes();
  pool.workspaces.push_back(std::move(workspace));
  while (pool.bytes > idle_byte_cap || pool.workspaces.size() > max_idle_workspaces) {
    pool.bytes -= pool.workspaces.front()->idle_bytes();
    released.push_back(std::move(pool.workspaces.front()));
    pool.workspaces.erase(pool.workspaces.begin());
  }
}

std::int64_t release_workspaces() {
  std::int64_t bytes = release_if([](const Workspace&) { return true; });
  for (Slot& slot : idle().slots) {
    const std::unique_ptr<Workspace> workspace = slot.exchange({});
    bytes += workspace != nullptr ? workspace->idle_bytes() : 0;
  }
  return bytes;
}

std::int64_t release_workspaces(const Allocator* allocator) {
  return release_if([&](const Workspace& workspace) { return workspace.allocator() == allocator; });
}

void pause_workspaces() { idle().mutex.lock(); }

void resume_workspaces() { idle().mutex.unlock(); }

}  // namespace hostjit::runtime
