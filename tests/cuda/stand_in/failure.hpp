// The statuses of `cuda.h`, and the exception that carries one to the call's boundary.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace stand_in {

enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_device = 101,
  invalid_context = 201,
  invalid_ptx = 218,
  unsupported_ptx_version = 222,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  launch_timeout = 702,
  illegal_instruction = 715,
  misaligned_address = 716,
  launch_failed = 719,
  not_permitted = 800,
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_merge = 902,
  capture_unmatched = 903,
  capture_unjoined = 904,
  capture_isolation = 905,
  capture_implicit = 906,
  captured_event = 907,
  capture_wrong_thread = 908,
  unknown = 999,
};

struct Failure : std::runtime_error {
  Failure(Status code, const std::string& message) : std::runtime_error(message), status(code) {}
  Status status;
};

template <typename... Arguments>
[[noreturn]] void fail(Status status, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw Failure(status, fmt::format(format, std::forward<Arguments>(arguments)...));
}

inline void require(bool condition, const char* rule, Status status = Status::invalid_value) {
  if (!condition) {
    throw Failure(status, rule);
  }
}

}  // namespace stand_in
