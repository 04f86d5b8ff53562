#include "api/c/boundary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <exception>

#include "hostjit/error.hpp"

namespace hostjit::c {
namespace {

constexpr std::size_t largest_struct = 4096;

// Keeping the exception keeps its message, and takes no memory when there may be none.
struct LastError {
  std::exception_ptr exception;
  const char* message = "";
};

LastError& last_error() {
  thread_local LastError error;
  return error;
}

hostjit_status keep(hostjit_status status, const char* message) {
  last_error() = {std::current_exception(), message};
  return status;
}

}  // namespace

hostjit_status report() noexcept {
  try {
    throw;
  } catch (const ProgramError& error) {
    return keep(HOSTJIT_PROGRAM_ERROR, error.what());
  } catch (const ArgumentError& error) {
    return keep(HOSTJIT_ARGUMENT_ERROR, error.what());
  } catch (const CancelledError& error) {
    return keep(HOSTJIT_CANCELLED, error.what());
  } catch (const RunError& error) {
    return keep(HOSTJIT_RUN_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return keep(HOSTJIT_OTHER_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return keep(HOSTJIT_OTHER_ERROR, error.what());
  } catch (...) {
    return keep(HOSTJIT_OTHER_ERROR, "an exception of an unknown type");
  }
}

void refuse_null(const char* name) { throw ArgumentError(fmt::format("{} is null", name)); }

void read_known_fields(const void* given, std::size_t given_size, std::span<std::byte> known) {
  if (given_size < sizeof(std::size_t) || given_size > largest_struct ||
      given_size % sizeof(std::size_t) != 0) {
    throw ArgumentError(
        fmt::format("struct_size must be the sizeof its struct, but is {}", given_size));
  }
  const std::span bytes(static_cast<const std::byte*>(given), given_size);
  const std::size_t shared = std::min(given_size, known.size());
  if (std::ranges::any_of(bytes.subspan(shared),
                          [](std::byte each) { return each != std::byte(); })) {
    throw ArgumentError("the options set a field that is newer than hostjit " HOSTJIT_VERSION);
  }
  std::memcpy(known.data(), given, shared);
}

}  // namespace hostjit::c

const char* hostjit_last_error() { return hostjit::c::last_error().message; }

const char* hostjit_version() { return HOSTJIT_VERSION; }
