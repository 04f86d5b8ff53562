#include "driver/machine.hpp"

#include <cstdio>
#include <new>

namespace stand_in {
namespace {

// A real wait that fails leaves nothing queued either.
bool acts_even_when_failing(std::string_view function) {
  return std::ranges::any_of(
      std::array{"Destroy", "Free", "Unload", "Release", "Pop", "EndCapture", "Synchronize"},
      [&](const char* word) { return function.find(word) != std::string_view::npos; });
}

bool is_planned_to_fail(std::string_view function) {
  PlannedFailure& plan = machine().planned_failure;
  const bool is_chosen = plan.function.starts_with('!')
                             ? !function.starts_with(plan.function.substr(1))
                             : plan.function.empty() || plan.function == function;
  if (plan.countdown == 0 || !is_chosen) {
    return false;
  }
  if (--plan.countdown != 0) {
    return false;
  }
  plan.failed = function;
  return true;
}

Status fail_as_planned(std::string_view function, const std::function<void()>& body) {
  if (function == "cuStreamEndCapture") {
    for (const auto& capture : machine().captures) {
      capture->is_invalid |= capture->thread == std::this_thread::get_id();
    }
  }
  try {
    if (acts_even_when_failing(function)) {
      body();
    }
  } catch (const Failure& failure) {
    return failure.status;
  }
  return function.find("Alloc") == std::string_view::npos ? Status::unknown : Status::out_of_memory;
}

Status attempt(std::string_view function, const std::function<void()>& body) {
  try {
    require(machine().is_initialised || function == "cuInit" || function.starts_with("cublas"),
            "cuInit has not been called", Status::not_initialized);
    body();
    return Status::success;
  } catch (const Failure& failure) {
    const bool is_old_fault = std::ranges::any_of(machine().contexts, [&](const Context& context) {
      return context.fault && context.fault->status == failure.status;
    });
    // These answers do not mean that the caller broke a rule.
    if (!is_old_fault && failure.status != Status::not_ready &&
        failure.status != Status::out_of_memory && failure.status != Status::no_device) {
      machine().report("rejections", fmt::format("{}: {}", function, failure.what()));
    }
    return failure.status;
  } catch (const std::bad_alloc&) {
    return Status::out_of_memory;
  }
}

}  // namespace

Machine& machine() {
  // Never destroyed: static destructors elsewhere may still call the driver.
  static Machine& the_machine = *new Machine;
  return the_machine;
}

Caller& caller() {
  thread_local Caller the_caller{};
  return the_caller;
}

Handle new_handle() { return machine().last_handle += 16; }

const std::shared_ptr<void>& Registry::find(Handle handle) const {
  const auto found = objects_.find(handle);
  if (found == objects_.end()) {
    fail(status_, "{:#x} is not one of the live {}", handle, kind_);
  }
  return found->second;
}

void Registry::remove(Handle handle) {
  find(handle);
  objects_.erase(handle);
}

Order Machine::next_order(std::uint32_t& turn) const {
  ++turn;
  return static_cast<Order>((settings.order < 0 ? turn : settings.order) % 3);
}

void Machine::report(const char* total, const std::string& message) {
  ++counts[total];
  last_message = message;
  if (settings.quiet == 0) {
    fmt::print(stderr, "CUDA stand-in: {}\n", message);
  }
}

Status enter(std::string_view function, const std::function<void()>& body) {
  const std::lock_guard lock(machine().mutex);
  function.remove_suffix(function.ends_with("_v2") ? 3 : 0);
  if (caller().is_in_call) {
    machine().report("rejections", fmt::format("{}: called from a host function", function));
    return Status::not_permitted;
  }
  ++machine().counts["calls"];
  ++machine().counts[std::string(function)];
  caller().is_in_call = true;
  const Status status =
      is_planned_to_fail(function) ? fail_as_planned(function, body) : attempt(function, body);
  caller().is_in_call = false;
  return status;
}

void check_healthy(const Context& context) {
  if (context.fault) {
    throw Failure(*context.fault);
  }
}

Context& current_context() {
  require(caller().depth != 0, "no context is current on this thread", Status::invalid_context);
  Context& context = *caller().contexts[caller().depth - 1];
  require(context.references != 0, "the context has been released", Status::invalid_context);
  check_healthy(context);
  return context;
}

Context& context_of_device(int device) {
  require(
      device >= 0 && device < machine().settings.devices && device < std::ssize(machine().contexts),
      "there is no such device", Status::invalid_device);
  return machine().contexts[device];
}

}  // namespace stand_in
