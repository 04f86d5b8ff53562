#include "runtime/caller.hpp"

#include "runtime/overlap.hpp"
#include "runtime/workspace.hpp"

namespace hostjit::runtime {
namespace {

template <typename Request>
std::int32_t ask(Context& context, const Request& request) {
  if (context.caller == nullptr) {
    return 1;
  }
  std::unique_lock<std::mutex> lock;
  if (context.overlap != nullptr) {
    lock = std::unique_lock(context.overlap->caller_mutex());
  }
  try {
    request(*context.caller);
    return 0;
  } catch (...) {
    if (!context.caller->failure || context.trip < context.caller->failed_trip) {
      context.caller->failure = std::current_exception();
      context.caller->failed_trip = context.trip;
    }
    return 1;
  }
}

}  // namespace

std::int32_t hostjit_poll(Context* context, Place place) {
  context->unpolled_work = 0;
  if (context->caller == nullptr) {
    return 0;
  }
  return ask(*context, [&](Caller& caller) {
    const auto look = [&] { caller.poll(place); };
    context->overlap != nullptr ? context->overlap->poll(context->trip, look) : look();
  });
}

std::int32_t hostjit_observe(Context* context, std::int64_t operation, const std::int64_t* words) {
  return ask(*context, [&](Caller& caller) {
    const auto id = static_cast<std::uint32_t>(operation);
    words == nullptr ? caller.observer->start(*context, id)
                     : caller.observer->end(*context, id, words);
  });
}

std::int32_t hostjit_call_external(Context* context, const char* name, Place place,
                                   std::int64_t* words) {
  return ask(*context, [&](Caller& caller) { caller.call(*context, name, place, words); });
}

std::int32_t hostjit_launch_external(Context* context, const char* name, Place place,
                                     const std::int64_t* words) {
  return ask(*context, [&](Caller& caller) { caller.launch(*context, name, place, words); });
}

std::int32_t hostjit_communicate(Context* context, Place place, std::int64_t* words) {
  return ask(*context, [&](Caller& caller) { caller.communicate(*context, place, words); });
}

Block* hostjit_alloc_result(Context* context, std::int64_t bytes, std::int64_t position) {
  void* offered =
      context->caller != nullptr ? context->caller->result_buffer(position, bytes) : nullptr;
  if (offered == nullptr) {
    return hostjit_alloc(context, bytes);
  }
  // A block of no bytes has nothing to give back, so the caller's memory stays the caller's.
  Block* block = context->workspace->allocate(0, false);
  if (block != nullptr) {
    block->data = offered;
  }
  return block;
}

}  // namespace hostjit::runtime
