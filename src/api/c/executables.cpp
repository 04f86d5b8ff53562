// The C ABI's executables and calls.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <set>

#include "api/c/boundary.hpp"
#include "api/c/options.hpp"
#include "api/c/values.hpp"
#include "engine/program_access.hpp"
#include "hostjit/error.hpp"

using namespace hostjit;
using namespace hostjit::c;

struct hostjit_executable {
  Executable executable;
  std::set<std::string> state;  // the parameters that its calls leave out
};

struct hostjit_cancel_token {
  std::atomic<bool> cancelled;
};

namespace {

const Executable& executable_of(const hostjit_executable* handle) {
  return required(handle, "the executable")->executable;
}

// `read` gets an item and an empty name, so that a name is put together only for an error.
template <typename Read, typename Item>
auto read_all(std::span<Item> given, const char* noun, const Read& read) {
  std::vector<decltype(read(given.front(), ""))> all;
  all.reserve(given.size());
  try {
    std::ranges::for_each(given, [&](const Item& item) { all.push_back(read(item, "")); });
  } catch (const ArgumentError& error) {
    const char* space = error.what()[0] == ' ' ? "" : ": ";
    throw ArgumentError(fmt::format("{} {}{}{}", noun, all.size(), space, error.what()));
  }
  return all;
}

std::optional<Tensor> read_buffer(const DLTensor* tensor, std::string_view name) {
  return tensor != nullptr ? std::optional(read_tensor(tensor, name)) : std::nullopt;
}

std::optional<std::chrono::steady_clock::time_point> deadline_of(std::int64_t timeout_ns) {
  using Clock = std::chrono::steady_clock;
  if (timeout_ns == 0) {
    return std::nullopt;
  }
  const Clock::time_point now = Clock::now();
  return now + std::min(Clock::duration(std::chrono::nanoseconds(timeout_ns)),
                        Clock::time_point::max() - now);
}

std::string_view without_percent(std::string_view name) {
  return name.substr(name.starts_with('%') ? 1 : 0);
}

std::vector<Datum> in_order(const hostjit_executable& handle, std::span<const Datum> arguments,
                            std::span<const char* const> names) {
  std::map<std::string_view, const Datum*> given;
  for (std::size_t position = 0; position < names.size(); ++position) {
    const std::string_view name = without_percent(required(names[position], "an argument's name"));
    if (!given.emplace(name, &arguments[position]).second) {
      throw ArgumentError(fmt::format("argument %{} is given twice", name));
    }
  }
  std::vector<Datum> ordered;
  std::vector<std::string_view> taken;
  std::vector<std::string_view> missing;
  for (const ir::Parameter& each : ProgramAccess::body(handle.executable.program()).parameters()) {
    if (!handle.state.contains(each.value->name)) {
      const auto found = given.extract(taken.emplace_back(each.value->name));
      found ? ordered.push_back(*found.mapped()) : missing.push_back(taken.back());
    }
  }
  if (!given.empty()) {
    throw ArgumentError(fmt::format("there is no argument %{}; the function takes ({})",
                                    given.begin()->first, fmt::join(taken, ", ")));
  }
  if (!missing.empty()) {
    throw ArgumentError(fmt::format("argument %{} is missing", missing.front()));
  }
  return ordered;
}

std::vector<Datum> call(const hostjit_executable& handle, std::span<const hostjit_value> arguments,
                        std::size_t result_count, const hostjit_call_options& given) {
  const auto buffers =
      read_all(std::span(given.result_buffers, given.result_buffers != nullptr ? result_count : 0),
               "the buffer for result", read_buffer);
  CallOptions options{
      .stream = given.stream, .results = buffers, .deadline = deadline_of(given.timeout_ns)};
  if (const hostjit_cancel_token* token = given.cancel_token) {
    options.should_stop = [token] { return token->cancelled.load(std::memory_order_relaxed); };
  }
  std::vector<Datum> data = read_all(arguments, "argument", read_value);
  if (given.argument_names != nullptr) {
    data = in_order(handle, data, {given.argument_names, data.size()});
  }
  return handle.executable.call(data, options);
}

}  // namespace

hostjit_status hostjit_compile(const hostjit_program* program,
                               const hostjit_compile_options* options,
                               hostjit_executable** executable) {
  return create(executable, [&] {
    return compile(required(program, "the program")->program, read_compile_options(options));
  });
}

hostjit_status hostjit_executable_with_state(const hostjit_executable* executable,
                                             const hostjit_named_tensor* initial, size_t count,
                                             hostjit_executable** stateful) {
  return create(stateful, [&] {
    const auto tensors = read_named(initial, count);
    hostjit_executable made{executable_of(executable).with_state(tensors)};
    for (const auto& [name, tensor] : tensors) {
      made.state.emplace(without_percent(name));
    }
    return made;
  });
}

hostjit_status hostjit_executable_clone(const hostjit_executable* executable,
                                        hostjit_executable** clone) {
  return create(clone, [&] {
    return hostjit_executable{executable_of(executable).clone(), executable->state};
  });
}

hostjit_status hostjit_executable_state(const hostjit_executable* executable, const char* name,
                                        hostjit_value* value) {
  return guarded([&] {
    *required(value, "the place for the value") = {};
    *value = give(executable_of(executable).state(required(name, "the name")));
  });
}

size_t hostjit_executable_result_count(const hostjit_executable* executable) {
  return executable != nullptr
             ? ProgramAccess::body(executable->executable.program()).result_types().size()
             : 0;
}

void hostjit_executable_free(hostjit_executable* executable) { delete executable; }

hostjit_status hostjit_cancel_token_create(hostjit_cancel_token** token) {
  return create(token, [] { return false; });
}

void hostjit_cancel(hostjit_cancel_token* token) {
  if (token != nullptr) {
    token->cancelled.store(true, std::memory_order_relaxed);
  }
}

void hostjit_cancel_token_free(hostjit_cancel_token* token) { delete token; }

hostjit_status hostjit_call(const hostjit_executable* executable, const hostjit_value* arguments,
                            size_t argument_count, hostjit_value* results, size_t result_count,
                            const hostjit_call_options* options) {
  std::size_t given = 0;
  const hostjit_status status = guarded([&] {
    const hostjit_executable& callee = *required(executable, "the executable");
    const std::span places = items(results, result_count, "the place for the results");
    if (const std::size_t count = hostjit_executable_result_count(executable);
        count != result_count) {
      throw ArgumentError(fmt::format("the function has {} result{}, but result_count is {}", count,
                                      count == 1 ? "" : "s", result_count));
    }
    for (Datum& result : call(callee, items(arguments, argument_count, "the list of arguments"),
                              result_count, read_options(options))) {
      places[given] = give(std::move(result));
      ++given;
    }
  });
  if (status != HOSTJIT_OK) {
    hostjit_values_release(results, given);
  }
  return status;
}

hostjit_status hostjit_executable_stats(const hostjit_executable* executable,
                                        hostjit_stats* stats) {
  return guarded([&] {
    const std::size_t size = required(stats, "the place for the statistics")->struct_size;
    if (size < sizeof(size)) {
      throw ArgumentError("struct_size must be the sizeof hostjit_stats");
    }
    const Stats ours = executable_of(executable).stats();
    const hostjit_stats all{size,
                            ours.compile_seconds,
                            ours.kernels,
                            ours.allocations,
                            ours.peak_bytes,
                            ours.live_bytes,
                            ours.weight_bytes,
                            ours.launches,
                            ours.waits};
    std::memcpy(stats, &all, std::min(size, sizeof(all)));
  });
}

hostjit_status hostjit_trim(int64_t* bytes) {
  return guarded([&] {
    const std::int64_t released = trim();
    if (bytes != nullptr) {
      *bytes = released;
    }
  });
}
