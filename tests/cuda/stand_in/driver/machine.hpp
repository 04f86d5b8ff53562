// The state of the make-believe machine. Like a real driver it is one to a process; one lock guards
// it, held from the start of a call to its end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "driver/tasks.hpp"
#include "failure.hpp"
#include "memory.hpp"
#include "order.hpp"
#include "ptx/grid.hpp"

#define STAND_IN_EXPORT extern "C" __attribute__((visibility("default")))

namespace stand_in {

// Any of CUDA's opaque pointers.
using Handle = std::uintptr_t;

Handle new_handle();

// The live objects of one kind. A handle is a number, so a stale or foreign one is always noticed.
class Registry {
 public:
  Registry(const char* kind, Status status) : kind_(kind), status_(status) {}

  const char* kind() const { return kind_; }
  std::size_t size() const { return objects_.size(); }
  bool contains(Handle handle) const { return objects_.contains(handle); }
  void remove(Handle handle);

 protected:
  const std::shared_ptr<void>& find(Handle handle) const;

  std::map<Handle, std::shared_ptr<void>> objects_;

 private:
  const char* kind_;
  Status status_;
};

template <typename T>
class RegistryOf : public Registry {
 public:
  explicit RegistryOf(const char* kind, Status status = Status::invalid_handle)
      : Registry(kind, status) {}

  Handle add(std::shared_ptr<T> object, Handle handle = new_handle()) {
    objects_[handle] = std::move(object);
    return handle;
  }
  std::shared_ptr<T> share(Handle handle) const {
    return std::static_pointer_cast<T>(find(handle));
  }
  T& operator[](Handle handle) const { return *static_cast<T*>(find(handle).get()); }
};

struct Module {
  Context* context;
  ptx::Module code;
  std::map<std::string, Handle> kernels;
  bool is_loaded = true;
};

struct Kernel {
  std::shared_ptr<Module> module;
  const ptx::Function* function;
  std::size_t most_dynamic_shared_bytes;
};

struct Node {
  Action action;
  std::set<std::size_t> after;
  bool is_kernel = false;
  bool is_bookkeeping = false;
};

struct Graph {
  Context* context = nullptr;
  Handle handle = 0;
  std::vector<Node> nodes;
  std::vector<Handle> node_handles;
  // Allocated by its nodes, and not freed by them.
  std::vector<std::shared_ptr<Allocation>> unfreed;
};

struct GraphInstance {
  Graph graph;
  TaskPointer last_launch;
};

struct Stream;

enum class CaptureMode : int { global, thread_local_only, relaxed };

struct Capture {
  std::shared_ptr<Graph> graph;
  std::vector<Stream*> streams;  // the one that began it comes first
  CaptureMode mode;
  std::thread::id thread;
  bool is_invalid = false;
};

// A point in a stream: a task, or while it is being captured some nodes.
struct Position {
  TaskPointer task;
  std::shared_ptr<Capture> capture;
  std::set<std::size_t> nodes;
};

struct Stream {
  enum class Kind : std::uint8_t { legacy, blocking, non_blocking };

  Context* context = nullptr;
  Kind kind = Kind::blocking;
  std::uint64_t id = 0;
  Position end;
  std::vector<Handle> reported_nodes;
  bool is_destroyed = false;
};

struct Event {
  Context* context;
  Position recorded;
};

struct Pool {
  struct Freed {
    Address address;
    std::uint64_t stream;
    TaskPointer release;
  };

  int device = 0;
  std::uint64_t release_threshold = 0;
  std::multimap<std::size_t, Freed> freed;  // by size
};

// A device's primary context. There is no other kind here.
struct Context {
  int device = 0;
  int references = 0;
  std::optional<Failure> fault;
  // The legacy stream comes first. A destroyed one stays until its work is done.
  std::vector<std::shared_ptr<Stream>> streams;
  std::map<std::thread::id, Stream*> thread_streams;
  Handle default_pool = 0;
};

// docs/testing.md describes these.
struct Settings {
  std::int64_t capability = 80;
  std::int64_t devices = 2;
  std::int64_t memory = std::int64_t{16} << 30;
  std::int64_t order = -1;
  std::int64_t patience = 8;
  std::int64_t reuse = 1;
  std::int64_t heuristic = 0;
  std::int64_t drop_barrier = 0;
  std::int64_t drop_wait = 0;
  std::int64_t drop_synchronize = 0;
  std::int64_t spoil_captures = 0;
  std::int64_t quiet = 0;
};

// The defaults, changed by HOSTJIT_STAND_IN.
Settings initial_settings();

struct PlannedFailure {
  std::string function;
  std::int64_t countdown = 0;
  std::string failed;
};

struct Machine {
  // Takes the next of the three in turn, unless the settings fix one.
  Order next_order(std::uint32_t& turn) const;
  void report(const char* total, const std::string& message);

  std::recursive_mutex mutex;
  Settings settings = initial_settings();
  PlannedFailure planned_failure;
  std::map<std::string, std::int64_t, std::less<>> counts;
  std::string last_message;
  bool is_initialised = false;
  Handle last_handle = 0x1000;
  std::uint32_t launches = 0;
  std::uint32_t waits = 0;

  std::array<Context, 2> contexts{Context{.device = 0}, Context{.device = 1}};
  Memory memory;
  // The host's view: from the call that allocates to the call that frees.
  Allocations held;
  std::int64_t held_bytes = 0;
  std::map<Address, std::shared_ptr<Pool>> pool_of;
  std::vector<std::shared_ptr<Capture>> captures;
  std::vector<Handle> spare_stream_handles;

  RegistryOf<Stream> streams{"streams"};
  RegistryOf<Event> events{"events"};
  RegistryOf<Module> modules{"modules"};
  RegistryOf<Kernel> kernels{"functions"};
  RegistryOf<Pool> pools{"pools", Status::invalid_value};
  RegistryOf<Graph> graphs{"graphs", Status::invalid_value};
  RegistryOf<GraphInstance> instances{"graph_instances", Status::invalid_value};
  // The libraries' objects, each with its own type.
  RegistryOf<struct BlasHandle> blas_handles{"blas_handles", Status::invalid_value};
  RegistryOf<struct LtHandle> lt_handles{"lt_handles", Status::invalid_value};
  RegistryOf<struct LtOperation> lt_operations{"lt_operations", Status::invalid_value};
  RegistryOf<struct LtLayout> lt_layouts{"lt_layouts", Status::invalid_value};
  RegistryOf<struct LtPreference> lt_preferences{"lt_preferences", Status::invalid_value};
};

Machine& machine();

// What belongs to the calling thread. It has no destructor, so that it works during exit.
struct Caller {
  std::array<Context*, 64> contexts;
  std::size_t depth;
  CaptureMode capture_mode;
  bool is_in_call;
};

Caller& caller();

// The boundary of every call: locks, counts, fails it if that is planned, and turns a `Failure`
// into a status.
Status enter(std::string_view function, const std::function<void()>& body);

// This library's function of that name, in its newest form, or null.
void* entry_point(const std::string& name);

// Throws if there is none, or if it has faulted.
Context& current_context();
void check_healthy(const Context& context);
Context& context_of_device(int device);

// The most shared memory that a block can be given.
std::size_t shared_memory_limit();

// Stores a call's result.
template <typename T, typename Value>
void give(T* result, const Value& value) {
  require(result != nullptr, "a null pointer for a result");
  *result = static_cast<T>(value);
}

}  // namespace stand_in
