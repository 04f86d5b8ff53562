#include "control.h"

#include <cstdlib>
#include <sstream>
#include <utility>

#include "driver/machine.hpp"
#include "driver/streams.hpp"

namespace stand_in {
namespace {

bool assign(Settings& settings, std::string_view name, std::int64_t value) {
  static constexpr std::pair<std::string_view, std::int64_t Settings::*> members[] = {
      {"capability", &Settings::capability},
      {"devices", &Settings::devices},
      {"memory", &Settings::memory},
      {"order", &Settings::order},
      {"patience", &Settings::patience},
      {"reuse", &Settings::reuse},
      {"heuristic", &Settings::heuristic},
      {"drop_barrier", &Settings::drop_barrier},
      {"drop_wait", &Settings::drop_wait},
      {"drop_synchronize", &Settings::drop_synchronize},
      {"spoil_captures", &Settings::spoil_captures},
      {"quiet", &Settings::quiet},
  };
  for (const auto& [known, member] : members) {
    if (known == name) {
      settings.*member = value;
      return true;
    }
  }
  return false;
}

std::int64_t count_held(bool pinned) {
  return std::ranges::count_if(machine().held.all(), [&](const auto& entry) {
    return (entry.second->kind == Allocation::Kind::pinned) == pinned;
  });
}

std::int64_t count(std::string_view what) {
  const Machine& all = machine();
  for (const Registry* registry : std::initializer_list<const Registry*>{
           &all.streams, &all.events, &all.modules, &all.pools, &all.graphs, &all.instances,
           &all.blas_handles, &all.lt_handles, &all.lt_operations, &all.lt_layouts,
           &all.lt_preferences}) {
    if (what == registry->kind()) {
      return static_cast<std::int64_t>(registry->size());
    }
  }
  if (what == "allocations" || what == "pinned_allocations") {
    return count_held(what != "allocations");
  }
  if (what == "bytes") {
    return all.held_bytes;
  }
  if (what == "captures") {
    return std::ssize(all.captures);
  }
  if (const auto found = all.counts.find(what); found != all.counts.end()) {
    return found->second;
  }
  static constexpr std::array<std::string_view, 7> totals = {
      "calls",        "rejections",       "faults",       "kernels_run",
      "instructions", "barriers_dropped", "waits_dropped"};
  return std::ranges::count(totals, what) != 0 || entry_point(std::string(what)) != nullptr ? 0
                                                                                            : -1;
}

}  // namespace

Settings initial_settings() {
  Settings settings;
  const char* text = std::getenv("HOSTJIT_STAND_IN");
  std::istringstream list(text == nullptr ? "" : text);
  for (std::string name; std::getline(list, name, '='); list.ignore()) {
    std::int64_t value = 0;
    if (!(list >> value) || !assign(settings, name, value)) {
      fmt::print(stderr, "CUDA stand-in: HOSTJIT_STAND_IN has a bad setting, '{}'\n", name);
      std::abort();
    }
  }
  return settings;
}

}  // namespace stand_in

using stand_in::machine;

int64_t stand_in_count(const char* what) {
  const std::lock_guard lock(machine().mutex);
  return stand_in::count(what);
}

int stand_in_set(const char* setting, int64_t value) {
  const std::lock_guard lock(machine().mutex);
  return stand_in::assign(machine().settings, setting, value) ? 0 : 1;
}

void stand_in_fail_call(const char* function, int64_t nth) {
  const std::lock_guard lock(machine().mutex);
  machine().planned_failure = {function == nullptr ? "" : function, nth, ""};
}

const char* stand_in_failed_call() {
  const std::lock_guard lock(machine().mutex);
  return machine().planned_failure.failed.c_str();
}

const char* stand_in_last_message() {
  const std::lock_guard lock(machine().mutex);
  return machine().last_message.c_str();
}

void stand_in_reset() {
  const std::lock_guard lock(machine().mutex);
  for (stand_in::Context& context : machine().contexts) {
    stand_in::finish_all(context);
    context.fault.reset();
  }
  machine().settings = stand_in::initial_settings();
  machine().planned_failure = {};
}
